package snapshot

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// Paused is a node's word that it has ended one generation of a sandbox at a snapshot.
// It is how the API learns of a pause that it did not ask for, or did not live to record.
type Paused struct {
	Generation int              `json:"generation"`
	Snapshot   string           `json:"snapshot"`
	Time       time.Time        `json:"time"`
	Code       lifecycle.Reason `json:"code,omitempty"`
	Reason     string           `json:"reason"`
	// Deadline is when the sandbox would have timed out.
	Deadline time.Time `json:"deadline,omitzero"`
	// Stopped is when Nomad stopped its task, if that is what began the pause.
	Stopped time.Time `json:"stopped,omitzero"`
	// Lost is set if the VM was lost unsaved. Nothing that it did in that long before Time is in the snapshot.
	Lost time.Duration `json:"lost,omitempty"`
}

// UnmarshalJSON works out the code of a pause that the first release stored, which has none.
func (p *Paused) UnmarshalJSON(text []byte) error {
	type plain Paused
	if err := json.Unmarshal(text, (*plain)(p)); err != nil || p.Code != "" || p.Reason == "" {
		return err
	}
	switch says := func(words string) bool { return strings.Contains(p.Reason, words) }; {
	case p.Lost > 0:
		p.Code = lifecycle.NodeDown
	case !p.Stopped.IsZero():
		p.Code = lifecycle.Stopped
	case says("timeout"):
		p.Code = lifecycle.Timeout
	case says("idle"):
		p.Code = lifecycle.Idle
	case says("revoked"):
		p.Code = lifecycle.KeyRevoked
	default: // never a crash, since that would put a limit on a pause that was promised none
		p.Code = lifecycle.Requested
	}
	return nil
}

// Died says where a sandbox stands whose VM, which had started at began, went down with its node.
func Died(generation int, snapshot string, taken, began time.Time) Paused {
	return Paused{
		Generation: generation, Snapshot: snapshot, Time: time.Now().UTC(), Code: lifecycle.NodeDown, Reason: "its node went down",
		Lost: max(min(time.Since(taken), time.Since(began)), time.Millisecond),
	}
}

// MarkPaused stores a node's word. Call it only once the VM is gone for good, and before its Lineage is closed.
func (s *Shelf) MarkPaused(ctx context.Context, sandbox string, p Paused) error {
	return writeNote(ctx, s, pausedFolder+escape(sandbox), p)
}

// Paused returns the sandbox's latest pause. One of an earlier generation is over.
func (s *Shelf) Paused(ctx context.Context, sandbox string) (p Paused, found bool, err error) {
	return readNote[Paused](ctx, s, pausedFolder+escape(sandbox))
}
