package lifecycle

import (
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Owns reports whether a VM of that generation is the sandbox, is about to be, or is saving its last pause.
// The leader stops any other VM that has the sandbox's id.
func (r Record) Owns(generation int) bool {
	return r.state != Ended && (generation == r.Generation || (generation == r.Issued && r.Start.NodeID != ""))
}

// Verdict is what a record tells a node about one VM whose lease has run out.
type Verdict int

const (
	// Undecided keeps the VM frozen, until the record says more.
	Undecided Verdict = iota
	// Confirmed means that the VM is the sandbox.
	Confirmed
	// Stale is final: the VM will never be the sandbox again.
	Stale
	// Unrecorded is Undecided for a sandbox that has no record, which no record will ever confirm.
	// Nobody can recover it on another node either, so its VM may be paused.
	Unrecorded
)

func (r Record) Verdict(generation int) Verdict {
	switch {
	case r.state != Ended && generation > max(r.Generation, r.Issued):
		return Undecided // Nomad's state was restored, and the API has yet to mend the record
	case !r.Owns(generation):
		return Stale
	case generation != r.Generation, r.Suspect():
		return Undecided
	case r.state != Running:
		return Stale
	}
	return Confirmed
}

// CheckOwnSnapshot fails unless the sandbox took that snapshot, or was forked from it. A pause is read from
// the store, and whoever can write there must not get one sandbox resumed with the memory of another.
func (r Record) CheckOwnSnapshot(id string) error {
	if strings.HasPrefix(id, r.ID+"-") || id != "" && id == r.Origin {
		return nil
	}
	return fault.New(fault.SnapshotDamaged, "the store says that sandbox %s is paused at %.100q, which is not its snapshot; "+
		"`yurt history %s` lists those that it can be rewound to", r.ID, id, r.ID)
}
