package control

import (
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func (w *world) limit(limits quota.Limits) {
	must(quota.ChangeLimits(w.Context(), server.root, w.name, func(l *quota.Limits) { *l = limits }))(w)
}

var admin = auth.Rights{Role: auth.Admin}

func (w *world) grant(c *Plane, rights auth.Rights) *quota.Grant {
	return c.Quotas.NewGrant(auth.Caller{Tenant: w.name, Rights: rights})
}

func (w *world) createAs(c *Plane, rights auth.Rights, o claim.Order) (lifecycle.Record, error) {
	o.Tenant, o.Timeout, o.Grant = w.name, time.Hour, w.grant(c, rights)
	defer o.Grant.Release()
	claimed, err := c.Claimer.Claim(w.Context(), o)
	if err != nil {
		return lifecycle.Record{}, err
	}
	r := tracker.NewRecord(claimed.Sandbox, claimed.NodeID)
	return r, c.Tracker.Insert(w.Context(), r)
}

func (w *world) resumeAs(c *Plane, r lifecycle.Record) error {
	grant := w.grant(c, admin)
	defer grant.Release()
	_, err := c.Pauser.Resume(w.Context(), grant, r, time.Hour)
	return err
}

func TestAClaimWithNoRightsIsRefused(t *testing.T) {
	w := newWorld(t)
	c := w.replica()
	for _, grant := range []*quota.Grant{nil, w.grant(c, auth.Rights{}), w.grant(c, auth.Rights{Role: auth.Viewer})} {
		_, err := c.Claimer.Claim(t.Context(), claim.Order{Tenant: w.name, Grant: grant})
		if wantFault(t, err, fault.Forbidden, "role user"); len(w.vms) > 0 {
			t.Fatal("a VM was started")
		}
	}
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

func (w *world) creates(c *Plane, count int) []func() error {
	return slices.Repeat([]func() error{func() error {
		_, err := w.createAs(c, admin, claim.Order{})
		return err
	}}, count)
}

func TestParallelCreatesGetExactlyTheRoomThereIs(t *testing.T) {
	w := newWorld(t)
	c := w.replica()
	w.limit(quota.Limits{Sandboxes: new(int64(0))})
	w.wantAdmitted(0, quota.LimitSandboxes, w.creates(c, 2)...)
	w.limit(quota.Limits{Sandboxes: new(int64(3))})
	w.wantAdmitted(3, quota.LimitSandboxes, w.creates(c, 20)...)
	w.limit(quota.Limits{MemoryMiB: new(int64(5*512 + 511))})
	w.wantAdmitted(2, quota.LimitMemory, w.creates(c, 20)...)
}

func TestALimitCountsWhatOtherReplicasDo(t *testing.T) {
	w := newWorld(t)
	one, other, ctx := w.replica(), w.replica(), t.Context()
	w.limit(quota.Limits{Sandboxes: new(int64(1))})
	r := must(w.createAs(one, admin, claim.Order{}))(t)
	one.Records.Flush(ctx)
	check(t, other.Records.SyncTenant(ctx, w.name))
	w.wantAdmitted(0, quota.LimitSandboxes, w.creates(other, 1)...)
	check(t, one.Sandboxes.Kill(ctx, r))
	w.wantAdmitted(1, quota.LimitSandboxes, w.creates(other, 2)...)
}

func TestRoomThatWentWhileAClaimWaitedIsNotUsedTwice(t *testing.T) {
	w := newWorld(t)
	slow, other := w.replica(), w.replica()
	w.limit(quota.Limits{Sandboxes: new(int64(1))})
	ctx := t.Context()
	_, err := slow.Claimer.WithinQuota(ctx, w.pool, claim.Order{Tenant: w.name, Grant: w.grant(slow, admin)}, func(claim.Order) (claim.Claimed, error) {
		must(w.createAs(other, admin, claim.Order{}))(t)
		other.Records.Flush(ctx)
		claimed, err := slow.Claimer.Claim(ctx, claim.Order{Tenant: w.name, Options: spec.Options{Timeout: time.Hour}, Grant: quota.Unlimited()})
		claimed.ColdReason = "it waited"
		return claimed, err
	})
	if wantFault(t, err, fault.LimitExceeded, quota.LimitSandboxes); len(w.vms) != 1 {
		t.Errorf("%d VMs run", len(w.vms))
	}
}

func TestARefusedResumeLosesNothingAndTheKeeperIsNotLimited(t *testing.T) {
	w := newWorld(t)
	c, ctx := w.replica(), t.Context()
	var paused []lifecycle.Record
	var resumes []func() error
	for range 5 {
		r, _, err := c.Pauser.Pause(ctx, w.create("kept"))
		check(t, err)
		paused, resumes = append(paused, r), append(resumes, func() error { return w.resumeAs(c, r) })
	}
	w.limit(quota.Limits{Sandboxes: new(int64(2))})
	w.wantAdmitted(2, quota.LimitSandboxes, resumes...)
	for _, r := range paused {
		must(c.Pauser.Resume(ctx, quota.Unlimited(), r, time.Hour))(t)
		w.wantRunning(r.ID, "kept")
	}
}

func TestARewindKeepsItsRoomOverTheLimit(t *testing.T) {
	w := newWorld(t)
	c, r := w.replica(), w.create("now")
	w.set(r.ID+"-earlier0", "earlier")
	w.limit(quota.Limits{Sandboxes: new(int64(0))})
	p := w.grant(c, admin)
	p.Keep(r)
	must(c.Pauser.Rewind(t.Context(), p, r, snapshot.Info{ID: r.ID + "-earlier0"}))(t)
	w.wantRunning(r.ID, "earlier")
}

func TestAClaimIsHeldToTheKeysPoolsAndSecrets(t *testing.T) {
	w := newWorld(t)
	c := w.replica()
	for _, o := range []claim.Order{{}, {Pool: w.pool.PoolName}, {Home: w.pool.PoolName, From: &nodeapi.Origin{}}} {
		_, err := w.createAs(c, auth.Rights{Role: auth.User, Pools: []string{"other"}}, o)
		wantFault(t, err, fault.Forbidden, "other")
	}
	must(w.createAs(c, auth.Rights{Role: auth.User, Pools: []string{"other", w.pool.PoolName}, Secrets: []string{}}, claim.Order{}))(t)
	must(w.createAs(c, admin, claim.Order{}))(t)
	if held, free := encode(w.claims[0]), encode(w.claims[1]); !strings.Contains(string(held), `"secrets":[]`) || strings.Contains(string(free), "secrets") {
		t.Errorf("the node was sent %s and %s", held, free)
	}
}

func TestStoredBytes(t *testing.T) {
	w := newWorld(t)
	ctx, safe := t.Context(), w.repo.Safe(make([]byte, 32), noSafeKey)
	w.limit(quota.Limits{StoredBytes: new(int64(100_000))})
	upload := func(size int) error {
		content, err := w.replica().Quotas.WithinStoreRoom(ctx, w.name, strings.NewReader(strings.Repeat("x", size)))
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
	_, err := c.Quotas.StoreRoom(ctx, w.name)
	wantFault(t, err, fault.LimitExceeded, quota.LimitStored)
	wantFault(t, c.Quotas.CheckStoredLately(ctx, w.name, must(c.Quotas.Limits(ctx, w.name))(t)), fault.LimitExceeded, quota.LimitStored)
}

func TestLimitsThatCannotBeReadRefuse(t *testing.T) {
	w := newWorld(t)
	_, _, err := server.root.Variables().Create(&nomad.Variable{Path: quota.LimitsPrefix + w.name, Items: nomad.VariableItems{"sandboxes": "1"}}, nomadcall.Write(t.Context(), w.name))
	check(t, err)
	if _, err := w.createAs(w.replica(), admin, claim.Order{}); err == nil || len(w.vms) > 0 {
		t.Error("a create took damaged limits for none")
	}
}
