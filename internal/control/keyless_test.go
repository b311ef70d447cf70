package control

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/time/rate"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
)

type callCounter struct{ atomic.Int32 }

func (c *callCounter) RoundTrip(r *http.Request) (*http.Response, error) {
	c.Add(1)
	return http.DefaultTransport.RoundTrip(r)
}

func TestAFloodWithoutKeysSharesItsCallsToNomad(t *testing.T) {
	const flood = 2000
	w, calls := newWorld(t), &callCounter{}
	paused, c := w.paused("a"), w.replica()
	client := must(nomad.NewClient(&nomad.Config{Address: server.address, SecretID: w.token, HttpClient: &http.Client{Transport: calls}}))(t)
	c.Keys.Table.Nomad, c.Records.Nomad, c.Records.Journals.Nomad = client, client, client
	paused = must(c.Tracker.Locate(t.Context(), paused.ID))(t)

	for name, test := range map[string]struct {
		request func(ctx context.Context, n int) error
		want    fault.Code
	}{
		"wrong keys": {func(ctx context.Context, _ int) error {
			_, _, err := c.Keys.Authenticate(ctx, "e2b_"+hexid.Random(20))
			return err
		}, fault.Unauthenticated},
		"unknown sandboxes": {func(ctx context.Context, n int) error {
			_, err := c.Tracker.Locate(ctx, fmt.Sprintf("i%020d", n))
			return err
		}, fault.SandboxNotFound},
		"a paused sandbox": {func(ctx context.Context, _ int) error {
			err := c.Tracker.LimitPaused(ctx, paused)
			if err == nil {
				_, _, err = tracker.Call[struct{}](ctx, c.Tracker, paused, nil)
			}
			return err
		}, fault.SandboxPaused},
	} {
		calls.Store(0)
		var requests sync.WaitGroup
		for n := range flood {
			requests.Go(func() {
				if err := test.request(t.Context(), n); fault.CodeOf(err) != test.want {
					t.Errorf("%s: %v", name, err)
				}
			})
		}
		if requests.Wait(); calls.Load() > flood/4 {
			t.Errorf("%s: %d requests cost %d calls", name, flood, calls.Load())
		}
		t.Logf("%s: %d requests cost %d calls", name, flood, calls.Load())
	}
}

func TestAFloodLocksOutNothingThatIsNew(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	c := w.replica() // it does not watch, so it learns only by asking
	c.Keys.Lookups.Lookups, c.Tracker.Lookups.Lookups = rate.NewLimiter(0, 0), rate.NewLimiter(0, 0)
	if has, err := c.Keys.HasKeys(ctx, w.name); has || err != nil {
		t.Errorf("a tenant without keys has some: %t, %v", has, err)
	}
	for _, key := range []auth.Key{{}, {ExpiresAt: time.Now().Add(time.Hour)}} {
		secret, _, err := auth.IssueKey(ctx, server.root, w.name, key)
		check(t, err)
		if tenant, _, err := c.Keys.Authenticate(ctx, secret); tenant != w.name || err != nil {
			t.Errorf("a new key gives %q, %v", tenant, err)
		}
		r := w.create("a")
		if found, err := c.Tracker.Locate(ctx, r.ID); found.ID != r.ID || err != nil {
			t.Errorf("a new sandbox gives %q, %v", found.ID, err)
		}
	}
	if !must(c.Keys.HasKeys(ctx, w.name))(t) {
		t.Error("a tenant with keys has none")
	}
	paused := must(c.Tracker.Locate(ctx, w.paused("b").ID))(t)
	must(w.replica().Pauser.Resume(ctx, quota.Unlimited(), paused, time.Hour))(t)
	check(t, c.Tracker.LimitPaused(ctx, paused))
}
