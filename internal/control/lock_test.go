package control

import (
	"context"
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
)

type writeCounter struct{ atomic.Int32 }

func (c *writeCounter) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet {
		c.Add(1)
	}
	return http.DefaultTransport.RoundTrip(r)
}

func (n *tenancy) lock(transport http.RoundTripper) *nomadvar.Lock {
	client := must(nomad.NewClient(&nomad.Config{Address: server.address, SecretID: n.token, HttpClient: &http.Client{Transport: transport}}))(n)
	return &nomadvar.Lock{Nomad: client, Log: slog.New(slog.DiscardHandler), Namespace: n.name, RewriteAfter: nomadvar.LockRewrite}
}

func TestAStandbyWritesOnlyWhenTheLockMayBeFree(t *testing.T) {
	n := newTenancy(t)
	var writes writeCounter
	holder, standby := n.lock(http.DefaultTransport), n.lock(&writes)
	check(t, holder.Try(t.Context()))
	for range 5 {
		check(t, holder.Renew(t.Context()))
		check(t, standby.Try(t.Context()))
	}
	if standby.ID != "" || writes.Load() != 1 {
		t.Errorf("the standby holds %q, after %d writes", standby.ID, writes.Load())
	}

	t.Log("The holder dies, and its lock lapses.")
	eventually(t, "the standby to take over", func() bool {
		check(t, standby.Try(t.Context()))
		return standby.ID != ""
	})
	if writes.Load() != 2 {
		t.Errorf("it took %d writes", writes.Load())
	}
	standby.Release(t.Context())
}

func TestTheLockLetsNomadRetireItsOldKey(t *testing.T) {
	n := newTenancy(t)
	ctx := t.Context()
	// A rotation writes every Variable, which would disturb the other tests.
	var own nomadServer
	t.Cleanup(own.stop)
	check(t, own.start())
	root := own.root
	rotate := func() (old string) {
		keys, _, err := root.Keyring().List(nil)
		check(t, err)
		for _, key := range keys {
			if key.State == nomad.RootKeyStateActive {
				old = key.KeyID
			}
		}
		_, _, err = root.Keyring().Rotate(&nomad.KeyringRotateOptions{Full: true}, nil)
		check(t, err)
		return old
	}
	awaitRetired := func(old string) {
		eventually(t, "the old key to be removed", func() bool {
			_, err := root.Keyring().Delete(&nomad.KeyringDeleteOptions{KeyID: old}, nil)
			return err == nil
		})
	}
	l := &nomadvar.Lock{Nomad: root, Log: slog.New(slog.DiscardHandler), Namespace: nomad.DefaultNamespace, RewriteAfter: nomadvar.LockRewrite}
	check(t, l.Try(ctx))
	l.Release(ctx)
	awaitRetired(rotate())

	t.Log("A lock that is held is written anew, and its work goes on.")
	var starts atomic.Int32
	l.RewriteAfter = 0
	n.background(func(ctx context.Context) {
		l.Run(ctx, func(ctx context.Context) { starts.Add(1); <-ctx.Done() })
	})
	eventually(t, "the lock", func() bool { return starts.Load() > 0 })
	if awaitRetired(rotate()); starts.Load() != 1 {
		t.Errorf("the work was started %d times", starts.Load())
	}
}
