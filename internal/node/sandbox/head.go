package sandbox

import (
	"context"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node/builds"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// scrubRate bounds a node's background reading of the store, in bytes a second.
const scrubRate = 8 << 20

func (s *Snapshots) newLineage(keys *snapshot.Keyring) *snapshot.Lineage {
	return keys.Lineage(s.st.identity.Key, s.node.Cache, s.st.id, s.st.vm)
}

// keyring is the tenant's, unless a revocation has emptied that. With no other keys either, a save fails until the key is back.
func (s *Snapshots) keyring() *snapshot.Keyring {
	t := s.st.identity.Tenant
	if s.st.revoked.Load() && t.Keyring.Current() == "" {
		last, err := t.LastKeys()
		if err == nil {
			return last
		}
		s.st.log.Warn("the node has no key to save the sandbox under", "error", err)
	}
	return t.Keyring
}

// findHead loads the snapshot that the next one builds on, and names the VM's baseline that has the same content.
func (s *Snapshots) findHead(ctx context.Context) (since string, err error) {
	if !s.st.revoked.Load() {
		// Storing the template can outlast a caller's patience. It goes on, or each retry would begin it again.
		lasting, stop := s.st.limited(s.st.life, saveTimeout)
		defer stop()
		ctx = telemetry.Carry(lasting, ctx)
	}
	ctx, end := telemetry.Phase(ctx, "find_base")
	defer end(&err)
	keys := s.keyring()
	if s.lineage == nil {
		if s.lineage, err = s.loadHead(ctx, keys); err != nil {
			return "", err
		}
	}
	s.lineage.UseKeys(keys)
	return s.st.current().Baseline, nil
}

// loadHead falls back to the template if the sandbox has no snapshot yet, or the store has lost it.
func (s *Snapshots) loadHead(ctx context.Context, keys *snapshot.Keyring) (_ *snapshot.Lineage, err error) {
	r, lineage, found := s.st.current(), s.newLineage(keys), false
	if r.Head != "" {
		found, err = builds.Load(ctx, lineage, r.Head)
	}
	if err == nil && !found {
		found, err = s.loadBase(ctx, lineage, r, s.st.progress)
	}
	if err == nil && !found {
		err = s.st.update(func(r *Record) { r.Baseline = noBaseline })
	}
	if err != nil {
		return nil, err
	}
	return lineage, nil
}

func (s *Snapshots) loadBase(ctx context.Context, lineage *snapshot.Lineage, r Record, progress func(string)) (booted bool, _ error) {
	storing := s.st.identity.Tenant.StoringBase
	if err := storing.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer storing.Release(1)
	return builds.LoadBase(ctx, lineage, r.Template, r.Head == "", progress)
}

const (
	// storeBaseAfter spares the tenants whose sandboxes are all too short-lived to be paused.
	storeBaseAfter = 10 * time.Second
	// storeBaseRoom keeps an upload that nobody has asked for off a disk or store that is nearly full.
	storeBaseRoom = 2 << 30
)

// storeBase stores the sandbox's template ahead of its first snapshot, which would otherwise wait for that.
func (s *Snapshots) storeBase() {
	st := s.st
	st.sleep(storeBaseAfter)
	r := st.current()
	if st.identity == nil || !r.running() || r.Head != "" || st.revoked.Load() {
		return
	}
	if space := s.node.Space; space.Admit(storeBaseRoom) != nil || !space.StoreTakes(storeBaseRoom) || !st.identity.Tenant.BaseIsDue(r.Template.ID) {
		return
	}
	ctx, cancel := st.limited(st.life, saveTimeout)
	defer cancel()
	// Its hold is in no live sandbox's name, so it expires by itself if this process dies.
	lineage := st.identity.Tenant.Keyring.Lineage(st.identity.Key, s.node.Cache, newID(), st.vm)
	defer s.node.Holds.Release(ctx, lineage)
	if _, err := s.loadBase(ctx, lineage, r, func(string) {}); err != nil {
		st.log.Debug("the template is left for the first snapshot to store", "error", err)
	}
}

// Scrub checks the head in the store, since the next snapshot builds on it and a recovery starts from it.
// What the node still has of a damaged head is stored again. If that is not enough, the sandbox takes a new snapshot.
func (s *Snapshots) Scrub(ctx context.Context) error {
	st, head := s.st, s.st.current().Head
	inUse := func() bool {
		r := st.current()
		return r.running() && r.Head == head && !r.Still && !st.revoked.Load()
	}
	if st.identity == nil || head == "" || !inUse() {
		return nil
	}
	ctx, cancel := st.within(ctx)
	defer cancel()
	if err := st.awaitReady(ctx); err != nil {
		return err
	}
	pace := func(ctx context.Context, bytes int64) error {
		return wait.For(ctx, time.Duration(bytes)*time.Second/scrubRate)
	}
	mended, err := s.newLineage(st.identity.Tenant.Keyring).Scrub(ctx, head, pace)
	code := fault.CodeOf(err)
	// The VM's hold covers only its head. Once that has moved on, what is missing may have been collected.
	broken := (code == fault.SnapshotDamaged || code == fault.SnapshotNotFound) && inUse()
	if broken || len(mended) > 0 {
		damageCount.WithLabelValues().Inc()
	}
	if len(mended) > 0 {
		st.log.Warn("stored again what the store had lost or damaged", "objects", strings.Join(mended, " "))
	}
	if !broken {
		return err
	}
	st.warn("The sandbox's last snapshot is damaged in the store, so it takes a new one", err)
	if err := s.vm.saving.Acquire(ctx, 1); err != nil {
		return err
	}
	s.lineage = nil // so that the save looks for something whole to build on
	s.vm.saving.Release(1)
	_, err = s.take(ctx, snapshot.Info{Kind: snapshot.Rolling})
	return err
}

// release lets the collector have what only this VM needed, and logs out of Vault.
func (s *Snapshots) release() {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	id := s.st.identity
	if id == nil || s.vm.saving.Acquire(ctx, 1) != nil {
		return
	}
	defer s.vm.saving.Release(1)
	if s.lineage != nil || s.st.current().Head != "" {
		s.node.Holds.Release(ctx, s.newLineage(id.Tenant.Keyring))
	}
	s.lineage = nil
	_ = id.Key.Close(ctx) // the token expires by itself
}
