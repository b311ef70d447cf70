package lifecycle

// Owns reports whether a VM of that generation is the sandbox, is about to be, or is saving its last pause.
// The leader stops any other VM that has the sandbox's id.
func (r Record) Owns(generation int) bool {
	return r.state != Ended && (generation == r.Generation || (generation == r.Issued && r.Start.NodeID != ""))
}

// Verdict is what a record tells a node about one VM whose lease has run out.
type Verdict int

// The verdicts.
const (
	// Undecided keeps the VM frozen, until the record says more.
	Undecided Verdict = iota
	// Confirmed means that the VM is the sandbox.
	Confirmed
	// Stale is final: the VM will never be the sandbox again.
	Stale
)

// Verdict judges the VM of one generation.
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
