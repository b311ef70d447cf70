package snapshot

import (
	"sync"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

func TestOnlyARefusalEmptiesTheKeyring(t *testing.T) {
	r, saved := newRig(t), map[string]state{}
	node := r.process()
	v := node.boot(1)
	id := must(v.scribble(5).keep(t.Context(), saved))(t)

	r.vault.down.Store(true)
	wantFault(t, node.ring.Check(t.Context(), r.vault), fault.Unavailable, "down")
	must(v.scribble(5).keep(t.Context(), saved))(t)
	r.vault.down.Store(false)

	last := node.ring.Copy()
	r.vault.revoked.Store(true)
	for range 2 {
		wantFault(t, node.ring.Check(t.Context(), r.vault), fault.KeyRevoked, "refused")
	}
	_, err := node.restore(t.Context(), id)
	wantFault(t, err, fault.KeyRevoked, "refused")
	_, err = v.scribble(5).keep(t.Context(), saved)
	wantFault(t, err, fault.KeyRevoked, "refused")
	v.UseKeys(last)
	must(v.keep(t.Context(), saved))(t)

	r.vault.revoked.Store(false)
	ok(t, node.ring.Check(t.Context(), r.vault))
	r.wantRestores(saved)
}

func TestCheckNeedsNoStoreOnceItHasItsCanary(t *testing.T) {
	r := newRig(t)
	node := r.process()
	ok(t, node.ring.Check(t.Context(), r.vault))
	node.link.intercept = func(string, string, func()) error { return errNoReply }
	ok(t, node.ring.Check(t.Context(), r.vault))
	r.vault.revoked.Store(true)
	wantFault(t, node.ring.Check(t.Context(), r.vault), fault.KeyRevoked, "refused")
}

func TestRotationIsNoRevocationForOtherNodes(t *testing.T) {
	r, saved := newRig(t), map[string]state{}
	node := r.process()
	must(node.boot(1).scribble(5).keep(t.Context(), saved))(t)
	r.vault.version.Store(1)
	must(r.process().ring.Rewrap(t.Context(), r.vault))(t)
	r.vault.minVersion.Store(1)
	ok(t, node.ring.Check(t.Context(), r.vault))
	r.set(r.in(keysFolder)[0], nil) // the second copy was rewrapped too
	r.wantRestores(saved)
}

func TestPassingErrorAfterARotationIsNoRevocation(t *testing.T) {
	for _, failing := range []string{"the store", "Vault"} {
		r := newRig(t)
		node := r.process()
		ok(t, node.ring.Check(t.Context(), r.vault))
		r.vault.version.Store(1)
		must(r.process().ring.Rewrap(t.Context(), r.vault))(t)
		r.vault.minVersion.Store(1)

		node.link.intercept = func(_, _ string, apply func()) error {
			if failing == "the store" {
				return errNoReply
			}
			r.vault.down.Store(true)
			apply()
			return nil
		}
		if err := node.ring.Check(t.Context(), r.vault); fault.CodeOf(err) != fault.Unavailable || node.ring.Current() == "" {
			t.Errorf("when %s fails: got %v, and the keyring holds %q", failing, err, node.ring.Current())
		}
		node.link.intercept = nil
		r.vault.down.Store(false)
		ok(t, node.ring.Check(t.Context(), r.vault))
	}
}

func TestSlotsThatStartTogetherMakeOneKey(t *testing.T) {
	r := newRig(t)
	node := r.process()
	var slots sync.WaitGroup
	for range 20 {
		slots.Go(func() {
			if err := node.ring.Check(t.Context(), r.vault); err != nil {
				t.Error(err)
			}
		})
	}
	if slots.Wait(); len(r.in(keysFolder)) != 1 {
		t.Errorf("they made %q", r.in(keysFolder))
	}
}
