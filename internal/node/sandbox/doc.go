// Package sandbox is the life of one VM on a node: its start, what is done for it while it runs, and its end.
// All that is needed to take a sandbox back, or to remove it, is on disk, so the VM outlives this process.
//
//	preparing ─┬─> warm ─> claiming ─┬─> running ─> ended
//	           └──── a job's own ────┘     ↕           (any state can end)
//	                                    pausing        (also while a crashed VM's disk is saved)
//
// Package lifecycle has the table of these states. A sandbox that starts from a snapshot takes
// the place of a warm slot in that slot's allocation, and begins at claiming.
//
// A [Sandbox] joins parts that each have one job. Each part builds only on those above it:
//
//	state     the record, the log and the context that ends with the sandbox
//	vm        the VMM's machine and the guest's agent; freezing and thawing
//	Egress    the gateway and its policy              Ports    connections into the guest
//	Task      a plain job's command and local/        Metrics  the guest's samples
//	Snapshots taking one, and checking the last       fencer   the lease
//	Pauser    a snapshot, and then the end            crashes  saving the disk of a dead VM
//	Revoker   the last save at a key's revocation     DiskWait waiting out a full disk
//	Builder   images and templates                    Slot     waiting for a claim
//	launch    the steps of a start                    reporter the end, in the store
package sandbox
