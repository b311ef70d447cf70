// Package lifecycle is the life of a sandbox, as rules that call nobody: no Nomad, no node and no store.
//
// The API keeps one [Record] for each sandbox. A record is in one [Phase], and only a [Change] takes it to another.
// transitions.go has the table of which change each phase allows, and [Record.Apply] is the only way through that table.
//
//	           NotePause                TakeStart                 FinishStart
//	running  ------------>  paused   ------------>  starting  ------------------>  running
//	   |                    crashed                    |
//	   | SetSuspicion       moving   <-----------------+ SettleStart, if no VM came of it
//	   v                      ^
//	suspect  -----------------+ Recover
//	   |
//	   v SetSuspicion                    Kill ends a sandbox in any phase. NoteEnd, ForceEnd,
//	  lost                               Expire and TimeOutMove end it in some.
//
// Two rules hold everywhere.
//
// A sandbox runs in one place at a time. Each of its VMs has a generation number, which is written to the record before
// any node is asked for that VM. [Record.Owns] and [Record.Verdict] say whether a given VM may go on.
//
// Saved state is deleted by its owner's kill, rm or timeout, or when a stated retention runs out. It is never deleted
// because something seems to be gone. retention.go has the periods.
package lifecycle
