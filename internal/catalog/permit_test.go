package catalog

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func (w *world) limit(limits Limits) {
	must(ChangeLimits(w.Context(), server.root, w.name, func(l *Limits) { *l = limits }))(w)
}

// permitted runs work as the API does for a caller.
func (w *world) permitted(c *Catalog, rights Rights, work func(context.Context) error) error {
	p := c.NewPermit(w.name, rights)
	defer p.Release()
	return work(p.Attach(w.Context()))
}

func (w *world) createAs(c *Catalog, rights Rights, o Order) (r Record, _ error) {
	o.Tenant, o.Timeout = w.name, time.Hour
	err := w.permitted(c, rights, func(ctx context.Context) error {
		claimed, err := c.Claim(ctx, o)
		if err != nil {
			return err
		}
		r = NewRecord(claimed.Sandbox, claimed.NodeID)
		return c.Insert(ctx, r)
	})
	return r, err
}

func (w *world) resumeAs(c *Catalog, r Record) error {
	return w.permitted(c, Rights{}, func(ctx context.Context) error {
		_, err := c.Resume(ctx, r, time.Hour)
		return err
	})
}

// wantAdmitted runs all the tries at once. The others must be refused for that limit, and leave no VM.
func (w *world) wantAdmitted(want int, limit string, tries ...func() error) {
	w.Helper()
	before, errs := len(w.vms), make([]error, len(tries))
	var all sync.WaitGroup
	for i, try := range tries {
		all.Go(func() { errs[i] = try() })
	}
	all.Wait()
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(tries)-len(errs) != want || len(w.vms)-before != want {
		w.Fatalf("%d were admitted and %d VMs started, want %d: %v", len(tries)-len(errs), len(w.vms)-before, want, errs)
	}
	for _, err := range errs {
		if got := fault.Public(err); got.Code != fault.LimitExceeded || got.Limit != limit || !strings.Contains(got.Message, limit) {
			w.Fatalf("a refusal is %v, and not for the limit %s", err, limit)
		}
	}
}

func (w *world) creates(c *Catalog, count int) []func() error {
	return slices.Repeat([]func() error{func() error {
		_, err := w.createAs(c, Rights{}, Order{})
		return err
	}}, count)
}

func TestParallelCreatesGetExactlyTheRoomThereIs(t *testing.T) {
	w := newWorld(t)
	c := w.replica()
	w.limit(Limits{Sandboxes: new(int64(0))})
	w.wantAdmitted(0, LimitSandboxes, w.creates(c, 2)...)
	w.limit(Limits{Sandboxes: new(int64(3))})
	w.wantAdmitted(3, LimitSandboxes, w.creates(c, 20)...)
	w.limit(Limits{MemoryMiB: new(int64(5*512 + 511))})
	w.wantAdmitted(2, LimitMemory, w.creates(c, 20)...)
}

func TestALimitCountsWhatOtherReplicasDo(t *testing.T) {
	w := newWorld(t)
	one, other, ctx := w.replica(), w.replica(), t.Context()
	w.limit(Limits{Sandboxes: new(int64(1))})
	r := must(w.createAs(one, Rights{}, Order{}))(t)
	one.records.flush(ctx)
	check(t, other.syncTenant(ctx, w.name))
	w.wantAdmitted(0, LimitSandboxes, w.creates(other, 1)...)
	check(t, one.Kill(ctx, r))
	w.wantAdmitted(1, LimitSandboxes, w.creates(other, 2)...)
}

func TestRoomThatWentWhileAClaimWaitedIsNotUsedTwice(t *testing.T) {
	w := newWorld(t)
	slow, other := w.replica(), w.replica()
	w.limit(Limits{Sandboxes: new(int64(1))})
	err := w.permitted(slow, Rights{}, func(ctx context.Context) error {
		o := must(permitted(ctx, Order{Tenant: w.name}))(t)
		_, err := slow.within(ctx, w.pool, o, func(Order) (Claimed, error) {
			must(w.createAs(other, Rights{}, Order{}))(t)
			other.records.flush(ctx)
			claimed, err := slow.Claim(t.Context(), Order{Tenant: w.name, Timeout: time.Hour})
			claimed.ColdReason = "it waited"
			return claimed, err
		})
		return err
	})
	if wantFault(t, err, fault.LimitExceeded, LimitSandboxes); len(w.vms) != 1 {
		t.Errorf("%d VMs run", len(w.vms))
	}
}

func TestARefusedResumeLosesNothingAndTheKeeperIsNotLimited(t *testing.T) {
	w := newWorld(t)
	c, ctx := w.replica(), t.Context()
	var paused []Record
	var resumes []func() error
	for range 5 {
		r, _, err := c.Pause(ctx, w.create("kept"))
		check(t, err)
		paused, resumes = append(paused, r), append(resumes, func() error { return w.resumeAs(c, r) })
	}
	w.limit(Limits{Sandboxes: new(int64(2))})
	w.wantAdmitted(2, LimitSandboxes, resumes...)
	for _, r := range paused {
		must(c.Resume(ctx, r, time.Hour))(t)
		w.wantRunning(r.ID, "kept")
	}
}

func TestARewindKeepsItsRoomOverTheLimit(t *testing.T) {
	w := newWorld(t)
	c, r := w.replica(), w.create("now")
	w.set(r.ID+"-earlier0", "earlier")
	w.limit(Limits{Sandboxes: new(int64(0))})
	p := c.NewPermit(w.name, Rights{})
	p.Keep(r)
	must(c.Rewind(p.Attach(t.Context()), r, snapshot.Info{ID: r.ID + "-earlier0"}))(t)
	w.wantRunning(r.ID, "earlier")
}

func TestAClaimIsHeldToTheKeysPoolsAndSecrets(t *testing.T) {
	w := newWorld(t)
	c := w.replica()
	for _, o := range []Order{{}, {Pool: w.pool.pool}, {Home: w.pool.pool, From: &node.Origin{}}} {
		_, err := w.createAs(c, Rights{Pools: []string{"other"}}, o)
		wantFault(t, err, fault.Forbidden, "other")
	}
	must(w.createAs(c, Rights{Pools: []string{"other", w.pool.pool}, Secrets: []string{}}, Order{}))(t)
	must(w.createAs(c, Rights{}, Order{}))(t)
	if held, free := encode(w.claims[0]), encode(w.claims[1]); !strings.Contains(string(held), `"secrets":[]`) || strings.Contains(string(free), "secrets") {
		t.Errorf("the node was sent %s and %s", held, free)
	}
}

func TestStoredBytes(t *testing.T) {
	w := newWorld(t)
	ctx, safe := t.Context(), w.shelf.Safe(make([]byte, 32), noSafeKey)
	w.limit(Limits{StoredBytes: new(int64(100_000))})
	upload := func(size int) error {
		content, err := w.replica().WithinStoreRoom(ctx, w.name, strings.NewReader(strings.Repeat("x", size)))
		if err == nil {
			_, err = io.Copy(io.Discard, content)
		}
		return err
	}
	check(t, upload(90_000))
	must(safe.PutUpload(ctx, "a", "", strings.NewReader(strings.Repeat("x", 60_000))))(t)
	wantFault(t, upload(41_000), fault.LimitExceeded, "upload is larger")
	must(safe.PutUpload(ctx, "b", "", strings.NewReader(strings.Repeat("x", 60_000))))(t)
	c := w.replica()
	_, err := c.StoreRoom(ctx, w.name)
	wantFault(t, err, fault.LimitExceeded, LimitStored)
	wantFault(t, c.checkStoredLately(ctx, w.name, must(c.Limits(ctx, w.name))(t)), fault.LimitExceeded, LimitStored)
}

func TestLimitsThatCannotBeReadRefuse(t *testing.T) {
	w := newWorld(t)
	_, _, err := server.root.Variables().Create(&nomad.Variable{Path: limitsPrefix + w.name, Items: nomad.VariableItems{"sandboxes": "1"}}, write(t.Context(), w.name))
	check(t, err)
	if _, err := w.createAs(w.replica(), Rights{}, Order{}); err == nil || len(w.vms) > 0 {
		t.Error("a create took damaged limits for none")
	}
}
