package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/events"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

func TestKeeperFollowsThePoolsJob(t *testing.T) {
	n := newTenancy(t)
	c := n.replica()
	n.background(c.Watch)
	n.background(func(ctx context.Context) { c.Lead(ctx, n.name) })
	for _, test := range []struct {
		variables []string
		size      int
	}{{nil, 2}, {[]string{"size = 5"}, 5}, {[]string{"size = 1"}, 1}, {[]string{"size = 3", `template = "slim"`}, 3}} {
		n.register(n.parsePool(test.variables...))
		p := must(n.choose(claim.Order{}))(t)
		eventually(t, fmt.Sprint("the pool to follow ", test.variables), func() bool {
			slots := n.slotJobs()
			for _, job := range slots {
				if pool.KindOf(job) != p.Kind {
					return false
				}
			}
			return len(slots) == test.size
		})
	}
	_, _, err := server.root.Jobs().Deregister(pool.DefaultPool, false, nomadcall.Write(t.Context(), n.name))
	check(t, err)
	eventually(t, "a stopped pool to lose its slots", func() bool { return len(n.slotJobs()) == 0 })
}

func TestOneReplicaHoldsTheLockAndHandsItOn(t *testing.T) {
	n := newTenancy(t)
	var holding [2]atomic.Bool
	var stop [2]func()
	for i := range holding {
		c := n.replica()
		stop[i] = n.background(func(ctx context.Context) {
			nomadvar.NewLock(c.Nomad, c.Log, n.name).Run(ctx, func(ctx context.Context) {
				if holding[i].Store(true); holding[1-i].Load() {
					t.Error("both replicas hold the lock")
				}
				<-ctx.Done()
				holding[i].Store(false)
			})
		})
	}
	eventually(t, "a holder", func() bool { return holding[0].Load() || holding[1].Load() })
	first := 0
	if holding[1].Load() {
		first = 1
	}
	stop[first]()
	eventually(t, "the other to take over", holding[1-first].Load)
}

type fakeSets struct {
	stored []string
	down   error
}

func (f *fakeSets) DeleteHeaderSet(_ context.Context, _, id string) error {
	if f.down == nil {
		f.stored = slices.DeleteFunc(f.stored, func(s string) bool { return s == id })
	}
	return f.down
}

func (f *fakeSets) TokenKey(context.Context, string) ([]byte, error) { return make([]byte, 32), f.down }

func (f *fakeSets) DeleteSecret(ctx context.Context, tenant, name string) error {
	return f.DeleteHeaderSet(ctx, tenant, name)
}

func (f *fakeSets) HeaderSetsBefore(context.Context, string, time.Time) ([]string, error) {
	return slices.Clone(f.stored), f.down
}

func TestKeeperRemovesWhatAnEndedSandboxLeaves(t *testing.T) {
	n := newTenancy(t)
	c, ctx := n.replica(), t.Context()
	must(auth.CreateKey(ctx, server.root, n.name, "ci"))(t)
	must(c.Keys.Table.Poll(ctx, 0))(t)
	sets := &fakeSets{stored: []string{"used", "stray"}}
	k := newKeeper(c, sets)
	k.Sweeper.Swept = time.Now().Add(-2 * time.Hour)
	r, _, err := n.once(c, "body")
	check(t, err)
	check(t, c.Records.Update(ctx, n.name, r.ID, func(r *lifecycle.Record) { r.Egress.HeaderSets = []string{"used"} }))
	wantLeft := func(variables int, stored ...string) {
		t.Helper()
		left, _, err := server.root.Variables().List(nomadcall.Query(ctx, n.name))
		left = slices.DeleteFunc(left, func(v *nomad.VariableMetadata) bool {
			return strings.HasPrefix(v.Path, records.JournalPrefix) || strings.HasPrefix(v.Path, events.LedgerPrefix)
		})
		if check(t, err); len(left) != variables || !slices.Equal(sets.stored, stored) {
			t.Fatalf("left are %s and the header sets %q, want %d and %q", encode(left), sets.stored, variables, stored)
		}
	}

	check(t, k.Round(ctx))
	wantLeft(3, "used")

	n.node.sandboxes.Clear()
	sets.down = errors.New("sealed")
	if err := k.Round(ctx); !errors.Is(err, sets.down) {
		t.Errorf("round gave %v", err)
	}
	wantLeft(3, "used")

	sets.down = nil
	check(t, k.Round(ctx))
	wantLeft(1)
}

func TestKeeperDestroysAClaimThatNeverGotItsRecord(t *testing.T) {
	n := newTenancy(t)
	c := n.replica()
	k := newKeeper(c, nil)
	recorded, orphan := n.sandbox(), n.sandbox()
	// Another replica writes it, so that the leader has not seen it.
	check(t, n.replica().Tracker.Insert(t.Context(), recorded))
	s := must(k.Pools.Overview.Get(t.Context()))(t)
	k.Refiller.Stages.Begin()
	check(t, k.Sweeper.StopUnrecorded(t.Context(), s))
	must(n.node.Get(t.Context(), orphan.ID))(t)

	k.turnBack(tracker.RecordGrace)
	check(t, k.Sweeper.StopUnrecorded(t.Context(), s))
	n.wantSandboxes(recorded.ID)
}

func TestTheKeeperTellsANodeOfNomadsServers(t *testing.T) {
	n := newTenancy(t)
	c := n.replica()
	n.background(c.Watch)
	n.background(func(ctx context.Context) { c.Lead(ctx, n.name) })
	eventually(t, "the node to be told", func() bool { return n.node.peers.Load() != nil })
	if got := fmt.Sprint(*n.node.peers.Load()); got != "[127.0.0.1]" {
		t.Errorf("the node was told of %s", got)
	}
}
