// Package sim runs the real control plane and the real node code over a fake Nomad, store, Vault, VMM and guest.
//
// One seed is one short life of a cluster with two API replicas and two nodes. Users create, write to, pause,
// resume, snapshot, fork, rewind and kill sandboxes. Meanwhile calls fail, stall, lose their replies, arrive late
// and arrive twice, and processes, VMs, nodes and links go down. Then all is mended, and the users finish.
// Three things must hold:
//
//   - No sandbox has two copies that can act at once (vm.go).
//   - Nothing that was acknowledged is lost, and a killed sandbox stays dead (user.go).
//   - Nothing is left behind: no VM, job, record, directory or snapshot (leaks.go).
//
// Time is that of testing/synctest, which passes only when every goroutine is blocked. Each call to a fake sleeps
// for a time that follows from the seed and the call, so the calls happen one at a time, in an order that replays.
// docs/internals/simulation.md says how to run it.
package sim
