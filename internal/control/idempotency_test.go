package control

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// create returns what a service passes to Once.
func (n *tenancy) create(c *Plane) func(string) (lifecycle.Record, error) {
	return func(name string) (lifecycle.Record, error) {
		r := n.sandbox()
		r.Request = name
		return r, c.Tracker.Insert(n.Context(), r)
	}
}

func (n *tenancy) once(c *Plane, body string) (lifecycle.Record, bool, error) {
	return c.Idempotency.Once(n.Context(), n.name, "key", []byte(body), n.create(c))
}

func (n *tenancy) wantSandboxes(ids ...string) {
	n.Helper()
	running := must(n.node.List(n.Context()))(n)
	if len(running) != len(ids) || (len(ids) > 0 && running[0].ID != ids[0]) {
		n.Errorf("the node runs %+v, want %v", running, ids)
	}
}

func TestRacingCreatesWithOneKeyMakeOneSandbox(t *testing.T) {
	n := newTenancy(t)
	var ids sync.Map
	var firsts atomic.Int32
	var racers sync.WaitGroup
	for range 8 {
		c := n.replica()
		racers.Go(func() {
			r, replayed, err := n.once(c, "body")
			if ids.Store(r.ID, true); err != nil {
				t.Error(err)
			} else if !replayed {
				firsts.Add(1)
			}
		})
	}
	racers.Wait()
	for id := range ids.Range {
		n.wantSandboxes(id.(string))
	}
	if firsts.Load() != 1 {
		t.Errorf("%d creates were not replays", firsts.Load())
	}

	_, _, err := n.once(n.replica(), "another body")
	wantFault(t, err, fault.Conflict, "different request")

	n.node.sandboxes.Clear()
	if _, replayed, err := n.once(n.replica(), "another body"); err != nil || replayed {
		t.Errorf("once its sandbox has ended, the key gives replayed = %v, %v", replayed, err)
	}
}

func TestFailedCreateGivesUpItsKey(t *testing.T) {
	n := newTenancy(t)
	c, broken := n.replica(), errors.New("broken")
	ctx, cancel := context.WithCancel(t.Context())
	_, _, err := c.Idempotency.Once(ctx, n.name, "key", nil, func(string) (lifecycle.Record, error) {
		cancel()
		return lifecycle.Record{}, broken
	})
	if left := must(c.Idempotency.Table.Lookup(t.Context(), hexid.Digest("key")))(t); !errors.Is(err, broken) || len(left) != 0 {
		t.Errorf("Once gave %v and left %+v", err, left)
	}
}

// stall starts a create whose replica shows no sign of life, and stops it before or after the
// record is written. resume lets it finish.
func (n *tenancy) stall(afterRecord bool) (resume func() (lifecycle.Record, bool)) {
	c := n.replica()
	c.Idempotency.Lease = time.Hour
	stalled, resumed, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	var r lifecycle.Record
	var replayed bool
	var err error
	go func() {
		defer close(done)
		r, replayed, err = c.Idempotency.Once(n.Context(), n.name, "key", []byte("body"), func(name string) (r lifecycle.Record, err error) {
			if afterRecord {
				r, err = n.create(c)(name)
			}
			close(stalled)
			if <-resumed; !afterRecord {
				r, err = n.create(c)(name)
			}
			return r, err
		})
	}()
	<-stalled
	return func() (lifecycle.Record, bool) {
		close(resumed)
		<-done
		check(n, err)
		return r, replayed
	}
}

func TestSilentHolderIsOvertakenAndStillOneSandboxResults(t *testing.T) {
	for name, afterRecord := range map[string]bool{"before its record": false, "after its record": true} {
		t.Run(name, func(t *testing.T) {
			n := newTenancy(t)
			resume := n.stall(afterRecord)
			c := n.replica()
			c.Idempotency.Lease = 300 * time.Millisecond
			second, replayed, err := n.once(c, "body")
			if check(t, err); replayed != afterRecord {
				t.Errorf("the second create has replayed = %v", replayed)
			}
			if first, _ := resume(); first.ID != second.ID {
				t.Errorf("the creates gave %s and %s", first.ID, second.ID)
			}
			n.wantSandboxes(second.ID)
		})
	}
}

func TestSlowHolderShowsSignsOfLife(t *testing.T) {
	n := newTenancy(t)
	holder, waiter := n.replica(), n.replica()
	holder.Idempotency.Lease, waiter.Idempotency.Lease = 100*time.Millisecond, time.Hour
	r, replayed, err := holder.Idempotency.Once(t.Context(), n.name, "key", []byte("body"), func(name string) (lifecycle.Record, error) {
		// Only a beat can end this wait.
		_, _, err := n.once(waiter, "another body")
		wantFault(t, err, fault.Conflict, "different request")
		return n.create(holder)(name)
	})
	if check(t, err); replayed {
		t.Error("the holder lost its key to its own beats")
	}
	n.wantSandboxes(r.ID)
}
