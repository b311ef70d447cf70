package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

const (
	// vaultLives is how many sandboxes live and end while Vault is watched.
	vaultLives = 200
	// Only some of them use their credential, since TLS takes an emulated guest seconds.
	requestEvery = 4
)

func TestSlowLivesLeaveVaultAsItWas(t *testing.T) {
	stack.Slow(t)
	const host, secret = "lives.credential.test", "the secret of many lives"
	s := stack.Start(t, stack.Options{Nodes: 2, Template: "slim"})
	var injected atomic.Int32
	stack.Net(t).Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.Header.Get("Authorization"), secret) {
			injected.Add(1)
		}
	}), host)
	if result := s.RunInput(t, strings.NewReader(secret), "yurt", "secret", "put", "lives", "--host", host); result.Code != 0 {
		t.Fatal(result)
	}
	// Each logs in for its tenant's key and for a credential as it starts, and its size gives it a job of its own.
	live := func(n int) {
		command := []string{"true"}
		if n%requestEvery == 0 {
			command = []string{"curl", "-fsS", "https://" + host + "/"}
		}
		if result := s.Run(t, "yurt", append([]string{"run", "--memory", "384M", "--credential", host + "=lives", "--"}, command...)...); result.Code != 0 {
			t.Error(result)
		}
	}
	before := vaulttest.Count(t, s.Vault)
	live(0)
	before.Entities += 2 // one for each of the two identities, made at the first login of all
	t.Logf("after the first life, Vault has %+v", vaulttest.Count(t, s.Vault))

	// Vault has to fetch the new key, for all the logins from here on.
	s.Must(t, "nomad", "operator", "root", "keyring", "rotate", "-now")
	var lanes sync.WaitGroup
	for range 2 {
		lanes.Go(func() {
			for n := 0; n < vaultLives/2 && !t.Failed(); n++ {
				live(n)
			}
		})
	}
	if lanes.Wait(); injected.Load() != vaultLives/requestEvery+1 {
		t.Fatalf("%d requests had the secret", injected.Load())
	}
	stack.Eventually(t, fmt.Sprintf("Vault to be back at %+v", before), func() error {
		if census := vaulttest.Count(t, s.Vault); census != before {
			return fmt.Errorf("it has %+v", census)
		}
		return nil
	})
	t.Logf("before and after %d lives, Vault has %+v", vaultLives, before)

	// What an earlier release left goes, and nothing else.
	accessor := strings.TrimSpace(s.Must(t, "vault", "read", "-field=accessor", "sys/auth/jwt-nomad"))
	const left = "global:default:pool/slot-0:sandbox:vm:yurt_snapshots"
	s.Must(t, "vault", "write", "identity/entity-alias", "name="+left, "mount_accessor="+accessor)
	if out := s.Must(t, "yurt", "vault", "prune-entities", "--dry-run"); !strings.Contains(out, left) || vaulttest.Count(t, s.Vault).Entities != before.Entities+1 {
		t.Errorf("the dry run deleted something, or printed %q", out)
	}
	if out := s.Must(t, "yurt", "vault", "prune-entities"); !strings.Contains(out, "Deleted 1 of 1") || vaulttest.Count(t, s.Vault) != before {
		t.Errorf("it printed %q, and left %+v", out, vaulttest.Count(t, s.Vault))
	}
}
