package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket/buckettest"
)

func TestStoreInS3UnderTheTenantsKey(t *testing.T) {
	stack.Require(t)
	t.Parallel()
	s3 := buckettest.Start(t)
	r := newPoolRig(t, stack.Options{Template: "slim", Warm: 1, Args: []string{"--store", s3.URL("yurt")},
		Env: []string{"AWS_ACCESS_KEY_ID=" + s3.KeyID, "AWS_SECRET_ACCESS_KEY=" + s3.Key, "AWS_SESSION_TOKEN="}})
	s := r.stack
	m, other := newMarkedSandbox(t, s), newMarkedSandbox(t, s.NewTenant(t))
	s.Must(t, "yurt", "snapshot", m.ID, "--name", "before")

	// With the old version retired, the resume at the end works only if the rewrap has reached the store.
	const key = "yurt-transit/keys/snapshots.default"
	s.Must(t, "vault", "write", "-f", key+"/rotate")
	s.Must(t, "yurt", "snapshot", "rewrap")
	s.Must(t, "vault", "write", key+"/config", "min_decryption_version=2")

	t.Run("a sealed Vault stops nothing", func(t *testing.T) {
		s.Seal(t)
		wantYurtToFail(t, s, "Vault is sealed", "create") // for which the node has checked the key
		m.wantIntact(t, m.ID)
		s.Must(t, "yurt", "snapshot", m.ID)
	})

	t.Run("revocation, and its undoing", func(t *testing.T) {
		m.Sh(t, "echo after the last snapshot > /dev/shm/late")
		m.wantOnNode(t)
		if len(cachedPacks(s)) == 0 {
			t.Error("the node has cached nothing")
		}
		r.TB = t
		s.Must(t, "yurt", "kill", s.Must(t, "yurt", "create", "--metadata", "of=ended"))
		wantMetadata := func() error {
			if len(s.Must(t, "yurt", "list", "--state", "ended", "--metadata", "of=ended", "--quiet")) == 0 {
				return errors.New("it is not listed")
			}
			return nil
		}
		stack.Eventually(t, "the ended sandbox has its metadata", wantMetadata)
		r.awaitWarm(1, "slim")
		policy := s.Must(t, "vault", "policy", "read", "yurt-snapshots-default")
		s.Must(t, "vault", "policy", "delete", "yurt-snapshots-default")

		// Nothing is asked of the node meanwhile, so it finds out by itself.
		stack.Eventually(t, "the sandbox is paused, and the tenant's cache is gone", func() error {
			if state, cached := m.state(t), cachedPacks(s); state != "paused" || len(cached) > 0 {
				return fmt.Errorf("it is %s, and the cache has %d packs", state, len(cached))
			}
			return nil
		})
		m.wantNowhere(t)
		for _, args := range [][]string{{"create"}, {"resume", m.ID}, {"fork", m.ID}, {"fork", "before"}, {"snapshot", "rewrap"}} {
			wantYurtToFail(t, s, "is revoked", args...)
		}
		stack.Eventually(t, "the API has lost the key to what it sealed", func() error {
			if result := s.Run(t, "yurt", "list", "--state", "ended"); !strings.Contains(result.Stderr, "is revoked") {
				return fmt.Errorf("the list is %v", result)
			}
			return nil
		})
		other.wantIntact(t, other.ID)
		other.s.Must(t, "yurt", "create")

		if result := s.RunInput(t, strings.NewReader(policy), "vault", "policy", "write", "yurt-snapshots-default", "-"); result.Code != 0 {
			t.Fatal(result)
		}
		if cached := cachedPacks(s); len(cached) > 0 || len(storedObjects(s, "*", "*")) > 0 {
			t.Errorf("the resume would not be from S3 alone: the cache has %v", cached)
		}
		s.Must(t, "yurt", "resume", m.ID)
		m.wantIntact(t, m.ID)
		m.Sh(t, "test -s /dev/shm/late")
		if err := wantMetadata(); err != nil {
			t.Errorf("the ended sandbox: %v", err)
		}
	})

	t.Run("a revocation that a new plugin finds", func(t *testing.T) {
		r.TB = t
		s.Must(t, "yurt", "kill", m.ID)
		unsaved := newMarkedSandbox(t, s)
		policy := s.Must(t, "vault", "policy", "read", "yurt-snapshots-default")
		s.Suspend(t, stack.Plugin) // so that this one, which has the data key, never learns of it
		s.Must(t, "vault", "policy", "delete", "yurt-snapshots-default")
		s.Kill(t, stack.Plugin)
		stack.Eventually(t, "the sandbox is paused", func() error {
			if result := s.Run(t, "yurt", "list"); !slices.ContainsFunc(strings.Split(result.Stdout, "\n"), func(line string) bool {
				return strings.Contains(line, unsaved.ID) && strings.Contains(line, "paused")
			}) {
				return fmt.Errorf("the list is %v", result)
			}
			return nil
		})
		wantYurtToFail(t, s, "is revoked", "resume", unsaved.ID)
		if result := s.RunInput(t, strings.NewReader(policy), "vault", "policy", "write", "yurt-snapshots-default", "-"); result.Code != 0 {
			t.Fatal(result)
		}
		s.Must(t, "yurt", "resume", unsaved.ID)
		unsaved.wantIntact(t, unsaved.ID)
	})
}
