package snapshot

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// transfers is how many packs move to or from the store at once.
const transfers = 4

// Lineage loads and saves the snapshots of one VM. While it is open, the collector keeps the
// data of its head, even if that snapshot is deleted. It is not safe for concurrent use.
type Lineage struct {
	repo    *Repository
	keys    *Keyring
	wrapper Wrapper
	cache   *Cache

	sandbox, hold string
	head          *Manifest
	// writer is random and saves only grows, so no pack's name, and so no pack's key, is ever used twice.
	writer string
	saves  int
	// trusted is the digest of the one shared manifest that may be loaded.
	trusted string

	packSize int
}

// Lineage begins with no head. vm tells it from the sandbox's other VMs, and finds its hold again after a restart.
func (k *Keyring) Lineage(w Wrapper, cache *Cache, sandbox, vm string) *Lineage {
	return &Lineage{
		repo: k.repo, keys: k, wrapper: w, cache: cache,
		sandbox: sandbox, hold: holdsFolder + escape(sandbox+"-"+vm), writer: random(26), packSize: defaultPackSize,
	}
}

func (l *Lineage) UseKeys(keys *Keyring) { l.keys = keys }

// Head is the snapshot last loaded or saved, or nil.
func (l *Lineage) Head() *Manifest { return l.head }

// Close lets the collector have what only this lineage was using.
func (l *Lineage) Close(ctx context.Context) error { return l.repo.objects.remove(ctx, l.hold) }

func (l *Lineage) holdOn(ctx context.Context, head *Manifest, next string) error {
	return writeNote(ctx, l.repo.objects, l.hold, hold{
		Sandbox: l.sandbox, Head: head.ID, Next: next, Packs: head.packNames(), Writing: packPrefix(l.writer, l.saves),
	})
}

// Load makes a snapshot the head, which the next Save builds on. After an error there may be no head.
func (l *Lineage) Load(ctx context.Context, id string) (*Manifest, error) {
	m, name, err := l.read(ctx, id)
	if err != nil {
		return nil, err
	}
	l.head = nil
	if err := l.holdOn(ctx, m, ""); err != nil {
		return nil, err
	}
	// The collector removes a manifest before it reads the holds. So if this one is still there, it will see the hold.
	if _, err := l.repo.Snapshots.readHeader(ctx, name); err != nil {
		return nil, err
	}
	l.head = m
	return m, nil
}

// read opens a snapshot's manifest, and also returns the name of its object.
func (l *Lineage) read(ctx context.Context, id string) (_ *Manifest, name string, err error) {
	if name, err = l.repo.Snapshots.manifestName(ctx, id); err != nil {
		return nil, "", err
	}
	sealed, err := l.repo.Snapshots.readManifest(ctx, name, true)
	if err == nil {
		err = l.checkTrusted(sealed)
	}
	if err != nil {
		return nil, "", err
	}
	key, err := l.keyFor(ctx, id, sealed.Key, manifestsFolder+name)
	if err != nil {
		return nil, "", err
	}
	m, err := sealed.open(key)
	if err != nil {
		return nil, "", errDamaged(id, err)
	}
	return m, name, nil
}

// keyFor returns the key of one of a snapshot's objects.
func (l *Lineage) keyFor(ctx context.Context, id, keyID, object string) ([]byte, error) {
	key, err := l.keys.derive(ctx, l.wrapper, keyID, object)
	if fault.CodeOf(err) == fault.SnapshotDamaged {
		return nil, errDamaged(id, fmt.Errorf("the store has no whole copy of %s%s%s", l.repo.objects.prefix, keysFolder, keyID))
	}
	return key, err
}

// HoldGrace covers a sandbox that holds a snapshot and has no record yet, such as a fork that is starting.
const HoldGrace = time.Hour

// hold tells the collector what a lineage is using.
type hold struct {
	Sandbox string `json:"sandbox"`
	// Head and Next are snapshots to keep: the one that the lineage builds on, and the one that it saves or has saved.
	Head string `json:"head,omitempty"`
	Next string `json:"next,omitempty"`
	// Packs are the head's, in case it is deleted all the same.
	Packs []string `json:"packs,omitempty"`
	// Writing is the start of the names of the next save's packs. It also covers every later save of the same
	// writer, so a hold whose write timed out does no harm if it lands on top of a newer one.
	Writing string `json:"writing"`
}

// packPrefix sorts in the order of a writer's saves.
func packPrefix(writer string, save int) string { return fmt.Sprintf("%s-%010d-", writer, save) }

func writerOf(pack string) string {
	writer, _, _ := strings.Cut(pack, "-")
	return writer
}
