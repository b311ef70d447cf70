package snapshot

import (
	"bytes"
	"encoding/hex"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

func TestSealedSnapshotsOpenOnlyWithTheDataKey(t *testing.T) {
	r, saved := newRig(t), map[string]state{}
	node := r.process()
	earlier := must(node.boot(1).scribble(5).keep(t.Context(), saved))(t)
	public := must(node.ring.PublicKey())(t)
	sealer := func() *process {
		p := r.process()
		p.ring = must(p.SealTo(public))(t)
		return p
	}

	r.vault.revoked.Store(true)
	sealed := must(sealer().boot(2).scribble(5).keep(t.Context(), saved))(t)
	for _, id := range []string{earlier, sealed} {
		_, err := sealer().restore(t.Context(), id)
		wantFault(t, err, fault.SnapshotNotFound, "only the tenant's public key")
		_, err = r.process().restore(t.Context(), id)
		wantFault(t, err, fault.KeyRevoked, "refused")
	}

	// A rewrap covers it, and later snapshots build on it.
	r.vault.revoked.Store(false)
	r.vault.version.Store(1)
	must(r.process().ring.Rewrap(t.Context(), r.vault))(t)
	r.vault.minVersion.Store(1)
	must(must(r.process().start(t.Context(), 2, sealed))(t).scribble(1).keep(t.Context(), saved))(t)
	r.wantRestores(saved)
}

// Stores hold such ids, so this must never change.
func TestSealedKeysKeepTheirDerivation(t *testing.T) {
	ring := newRig(t).process().ring
	ring.remember("data", dataKey{clear: bytes.Repeat([]byte{1}, keySize)})
	key := must(ring.key(t.Context(), nil, "data.CQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"))(t)
	if got := hex.EncodeToString(key.clear); got != "851e1a0b2b2a8b5b51f5a8fea05c77a726d9373c0c285add1614e4614b8e7882" {
		t.Errorf("the key is %s", got)
	}
	_, err := ring.key(t.Context(), nil, "data.short")
	wantFault(t, err, fault.SnapshotDamaged, "malformed")
}
