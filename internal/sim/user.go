package sim

import (
	"context"
	"encoding/binary"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

const (
	maxUsers = 2
	// patience is how long, once all is mended, a sandbox may take to work again, or to be cleaned up.
	patience  = 4 * time.Minute
	guestPort = 8080
)

var caller = auth.System(tenant)

// crew is all the users of a seed. A fork brings a new one.
type crew struct {
	w    *world
	calm <-chan struct{}
	done *sync.WaitGroup
	// users is guarded by world.mu.
	users []*user
}

// values is a set of the numbers that a guest may hold.
type values []uint64

// user works with one sandbox, one request at a time, and knows what the sandbox may hold.
type user struct {
	*crew
	name string
	dice *mathrand.Rand
	id   string

	// holds is what the last write or rewind left, and writtenTo the VM that took that write.
	holds     values
	writtenTo *vm
	// unsaved has all that the sandbox has held from its last acknowledged snapshot on.
	// It may go back to one of those only if writtenTo's node was cut off or lost power.
	unsaved values
	// rewinds are the targets of rewinds that failed, and so may or may not have happened.
	rewinds values
	// snapshots are the acknowledged ones, and saved is set once there has been one, or a pause.
	snapshots []taken
	saved     bool
	// gone is set once the sandbox may be killed, or has been.
	mayBeKilled, gone bool
}

type taken struct {
	id    string
	kept  bool
	holds values
}

// hire starts a user, whose first step gives it a sandbox.
func (c *crew) hire(name string, first func(*user)) {
	u := &user{crew: c, name: name, dice: c.w.dice(name), holds: values{0}, unsaved: values{0}}
	c.w.change(func() { c.users = append(c.users, u) })
	c.done.Go(func() {
		if first(u); u.id != "" {
			u.work()
			u.finish()
		}
	})
}

// request calls a replica, as the user or for a rival who has the same key. An answer counts only if the replica lived to send it.
func (u *user) request(dice *mathrand.Rand, what string, ask func(context.Context, *control.Plane) error) error {
	w := u.w
	time.Sleep(upTo(dice, maxLatency))
	unlock, timeout := w.lock(), 30*time.Second
	r := w.replicas[dice.IntN(len(w.replicas))]
	process, plane := r.process, r.plane
	if dice.Float64() < w.faultRate {
		timeout = upTo(dice, time.Second)
	}
	w.note("request", u.name, what, u.id, "to", r.name)
	if unlock(); process == nil {
		return errNoAnswer
	}
	w.requested.Ring()
	ctx, cancel := context.WithTimeout(process.life, timeout)
	defer cancel()
	err := ask(ctx, plane)
	if ctx.Err() != nil {
		err = errNoAnswer
	}
	if err == nil {
		w.tell(what+" acknowledged", u.name)
	} else {
		w.tell("request failed", u.name, what, string(fault.CodeOf(err)))
		w.logger(u.name).Debug(err.Error())
	}
	return err
}

// ask is request for the user's own sandbox, which must not be found missing without cause.
func (u *user) ask(what string, ask func(context.Context, *control.Plane) error) error {
	err := u.request(u.dice, what, ask)
	defer u.w.lock()()
	switch code := fault.CodeOf(err); {
	case code == fault.SandboxNotFound && (u.mayBeKilled || u.w.exposed[u.id] && !u.saved):
		u.mayBeKilled = true
	case code == fault.SandboxNotFound:
		u.w.broken("%s of sandbox %s says that it is gone: %v", what, u.id, err)
		u.gone = true
	case (code == fault.SnapshotNotFound || code == fault.SnapshotDamaged) && !u.mayBeKilled:
		u.w.broken("%s of sandbox %s lacks its snapshot: %v", what, u.id, err)
		u.gone = true
	}
	return err
}

func (u *user) create() {
	request := sandboxes.CreateRequest{Options: spec.Options{Timeout: time.Hour}, IdempotencyKey: []string{"", "key"}[u.dice.IntN(2)]}
	if u.dice.IntN(2) == 0 {
		request.Lifecycle.SnapshotEvery = new(2 * spec.MinInterval)
	}
	if u.dice.IntN(4) == 0 {
		request.Timeout, request.Lifecycle.PauseAtTimeout = 12*time.Second, new(true)
		request.Lifecycle.PauseDiskOnly = new(u.dice.IntN(2) == 0)
	}
	for try := 0; u.id == "" && try < 3; try++ {
		time.Sleep(upTo(u.dice, 3*time.Second))
		var created sandboxes.Created
		if u.request(u.dice, "create", func(ctx context.Context, p *control.Plane) (err error) {
			created, err = p.Sandboxes.Create(ctx, caller, request)
			return err
		}) == nil {
			u.id = created.ID
		}
	}
}

// work writes to the sandbox and then does something else to it, until the storm is over.
func (u *user) work() {
	steps := []func(){u.pause, u.pause, u.resume, u.snapshot, u.rewind, u.rewind, u.fork, u.race, u.race}
	for time.Since(u.w.began) < stormFor && !u.gone && !u.mayBeKilled {
		if !u.write() {
			u.resume()
			u.write()
		}
		if u.dice.IntN(20) == 0 {
			go u.rival(u.w.dice(u.name, "kill"))
			u.kill()
		} else {
			steps[u.dice.IntN(len(steps))]()
		}
		time.Sleep(time.Duration(u.dice.Int64N(int64(stormFor / 2))))
	}
}

// mayHold is the second invariant. The caller holds world.mu.
func (u *user) mayHold() values {
	if u.writtenTo != nil && u.writtenTo.exposed {
		return slices.Concat(u.holds, u.rewinds, u.unsaved)
	}
	return slices.Concat(u.holds, u.rewinds)
}

// write gives the guest a new number, and checks the one that it had.
func (u *user) write() (written bool) {
	var conn net.Conn
	if u.ask("dial", func(ctx context.Context, p *control.Plane) (err error) {
		_, conn, err = tracker.CallAs(ctx, p.Tracker, caller, u.id, func(n nodeapi.Node) (net.Conn, error) { return n.Dial(ctx, u.id, guestPort) })
		return err
	}) != nil {
		return false
	}
	defer conn.Close()
	w, unlock := u.w, u.w.lock()
	index := uint64(len(w.exchanges))
	e := &exchange{value: index + 1}
	w.exchanges = append(w.exchanges, e)
	unlock()
	if _, err := conn.Write(binary.BigEndian.AppendUint64(nil, index)); err != nil {
		return false
	}
	defer w.lock()()
	w.note("write", u.id, e.vm.id, fmt.Sprint(e.memory, " -> ", e.value))
	if e.memory != e.disk || !slices.Contains(u.mayHold(), e.memory) {
		w.broken("sandbox %s has %d in its memory and %d on its disk, and should have one of %v", u.id, e.memory, e.disk, u.mayHold())
	} else if !slices.Contains(u.holds, e.memory) && !slices.Contains(u.rewinds, e.memory) {
		w.note("recovery to an earlier state", u.id)
	}
	u.holds, u.writtenTo, u.unsaved = values{e.value}, e.vm, append(u.unsaved, e.value)
	return true
}

// acknowledged notes that the sandbox's present state is saved, and returns what that may be.
func (u *user) acknowledged() values {
	defer u.w.lock()()
	if u.saved = true; u.w.latest[u.id] == u.writtenTo {
		u.unsaved = slices.Clone(u.holds)
	}
	return u.mayHold()
}

func (u *user) pause() {
	var paused sandboxes.Sandbox
	var changed bool
	what, pause, diskOnly := "pause", (*sandboxes.Service).Pause, u.dice.IntN(3) == 0
	if diskOnly {
		what, pause = "disk-only pause", (*sandboxes.Service).PauseDiskOnly
	}
	if u.ask(what, func(ctx context.Context, p *control.Plane) (err error) {
		paused, changed, err = pause(p.Sandboxes, ctx, caller, u.id)
		return err
	}) != nil || !changed {
		return
	}
	if diskOnly && !paused.DiskOnly {
		u.w.fail("a disk-only pause of sandbox %s has kept its memory", u.id)
	}
	if paused.ReasonCode == lifecycle.Requested {
		u.acknowledged()
	}
}

func (u *user) resume() {
	_ = u.ask("resume", func(ctx context.Context, p *control.Plane) error {
		_, err := p.Sandboxes.Resume(ctx, caller, u.id, 0)
		return err
	})
}

// race has a rival pause or resume the sandbox while the user does.
func (u *user) race() {
	if u.dice.IntN(2) == 0 {
		u.pause()
	}
	var both sync.WaitGroup
	both.Go(func() { u.rival(u.w.dice(u.name, "rival")) })
	[]func(){u.pause, u.resume, u.resume, u.rewind}[u.dice.IntN(4)]()
	both.Wait()
}

func (u *user) rival(dice *mathrand.Rand) {
	_ = u.request(dice, "rival", func(ctx context.Context, p *control.Plane) (err error) {
		if dice.IntN(3) == 0 {
			_, _, err = p.Sandboxes.Pause(ctx, caller, u.id)
		} else {
			_, err = p.Sandboxes.Resume(ctx, caller, u.id, 0)
		}
		return err
	})
}

func (u *user) snapshot() {
	request, asked := snapshots.Request{Kept: u.dice.IntN(3) == 0, DiskOnly: u.dice.IntN(4) == 0}, time.Now()
	var made snapshots.Snapshot
	if u.ask("snapshot", func(ctx context.Context, p *control.Plane) (err error) {
		made, err = p.Snapshots.Take(ctx, caller, u.id, request)
		return err
	}) != nil || made.Kind != snapshot.Manual || made.Time.Before(asked) { // a paused sandbox gives the snapshot at which it is paused
		return
	}
	if !made.DiskOnly {
		u.snapshots = append(u.snapshots, taken{made.ID, request.Kept, u.acknowledged()})
		return
	}
	defer u.w.lock()() // a node that restarts goes back to the last snapshot that has memory
	u.snapshots = append(u.snapshots, taken{made.ID, request.Kept, u.mayHold()})
}

func (u *user) rewind() {
	if len(u.snapshots) == 0 {
		u.snapshot()
		return
	}
	to := u.snapshots[u.dice.IntN(len(u.snapshots))]
	if u.ask("rewind", func(ctx context.Context, p *control.Plane) error {
		_, err := p.Sandboxes.Rewind(ctx, caller, u.id, sandboxes.RewindRequest{Snapshot: to.id})
		return err
	}) == nil {
		u.holds, u.unsaved, u.writtenTo = to.holds, slices.Clone(to.holds), nil
	} else {
		u.rewinds = append(u.rewinds, to.holds...)
	}
}

func (u *user) fork() {
	var forked sandboxes.Forked
	unlock := u.w.lock()
	enough := len(u.users) >= maxUsers
	if unlock(); enough || u.ask("fork", func(ctx context.Context, p *control.Plane) (err error) {
		forked, err = p.Sandboxes.Fork(ctx, caller, sandboxes.ForkRequest{Source: u.id, Timeout: time.Hour})
		return err
	}) != nil || forked.Children[0].Err != nil {
		return
	}
	unlock = u.w.lock()
	holds := u.mayHold()
	unlock()
	u.hire("child", func(child *user) {
		child.id, child.holds, child.unsaved = forked.Children[0].ID, holds, slices.Clone(holds)
	})
}

func (u *user) kill() {
	u.mayBeKilled = true
	err := u.ask("kill", func(ctx context.Context, p *control.Plane) error { return p.Sandboxes.Destroy(ctx, caller, u.id) })
	u.gone = err == nil
}

// finish checks, once all is mended, that the sandbox works and has what it should. It then kills it.
func (u *user) finish() {
	<-u.calm
	until := time.Now().Add(patience)
	for !u.gone && !u.mayBeKilled && !u.write() {
		if u.resume(); time.Now().After(until) {
			u.w.fail("sandbox %s never works again", u.id)
			break
		}
		time.Sleep(upTo(u.dice, 5*time.Second))
	}
	for !u.gone && time.Now().Before(until) {
		u.mayBeKilled = true
		err := u.ask("kill", func(ctx context.Context, p *control.Plane) error { return p.Sandboxes.Destroy(ctx, caller, u.id) })
		if err == nil || fault.CodeOf(err) == fault.SandboxNotFound {
			return
		}
		time.Sleep(time.Second)
	}
}
