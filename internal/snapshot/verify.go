package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

const (
	// trustFor is how long a save relies on an earlier reading of a pack, as long as the store shows no change to it.
	trustFor = 24 * time.Hour
	// scrubAfter is when Scrub reads a pack again. It is well within trustFor, so that a save seldom has to.
	scrubAfter = 6 * time.Hour
	// maxVerified bounds the packs whose last reading a node remembers. One that is forgotten is read again.
	maxVerified = 200_000
)

// Pace is told how many bytes a scrub has just read, and waits for as long as keeps it to its rate.
type Pace func(ctx context.Context, bytes int64) error

// LoadVerified is Load for a lineage that is about to save, since a snapshot that built on damaged data could never be restored.
// It reads each pack that this node has not lately found whole, and mends what it can. After an error there is no head.
func (l *Lineage) LoadVerified(ctx context.Context, id string) (err error) {
	defer func() {
		if err != nil {
			l.head = nil
		}
	}()
	if _, err := l.keys.mend(ctx); err != nil {
		return err
	}
	m, err := l.Load(ctx, id)
	if err != nil {
		return err
	}
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(4 * transfers)
	for name := range sorted.Map(m.packs) {
		checks.Go(func() error {
			_, _, err := l.verifyPack(ctx, m, name, trustFor)
			return err
		})
	}
	return checks.Wait()
}

// Scrub reads what a snapshot needs from the store, one pack at a time, except what was lately found whole. It returns
// the objects that it has mended. Damage that it cannot mend gives fault.SnapshotDamaged or fault.SnapshotNotFound.
// It takes no hold and leaves the head alone, so the caller must see to it that the snapshot is not collected meanwhile.
func (l *Lineage) Scrub(ctx context.Context, id string, pace Pace) (mended []string, _ error) {
	mended, err := l.keys.mend(ctx)
	if err != nil {
		return nil, err
	}
	m, _, err := l.read(ctx, id)
	if err != nil {
		return mended, err
	}
	var damage error
	for _, name := range m.packNames() {
		if last, found := l.cache.verified.Get(l.repo.objects.prefix + packsFolder + name); found && time.Since(last.time) < scrubAfter {
			continue
		}
		read, wasMended, err := l.verifyPack(ctx, m, name, scrubAfter)
		switch {
		case fault.CodeOf(err) == fault.SnapshotDamaged:
			damage = err // other snapshots may need only those of the rest that can be mended
		case err != nil:
			return mended, err
		case wasMended:
			mended = append(mended, l.repo.objects.prefix+packsFolder+name)
		}
		if err := pace(ctx, read); err != nil {
			return mended, err
		}
	}
	return mended, damage
}

// verifyPack makes sure that the store's pack is whole. If it is not and the cache's is, that takes its place, which mends every snapshot that lists it.
func (l *Lineage) verifyPack(ctx context.Context, m *Manifest, name string, trust time.Duration) (read int64, mended bool, _ error) {
	key, want := l.repo.objects.prefix+packsFolder+name, m.packs[name]
	damage := fmt.Errorf("the store lacks %s", key)
	if object, err := l.repo.objects.bucket.Get(ctx, key); err == nil {
		defer object.Close()
		stamp := bucket.Stamp(object)
		if last, found := l.cache.verified.Get(key); found && time.Since(last.time) < trust && last.stamp == stamp {
			return 0, false, nil
		}
		sum := sha256.New()
		if read, err = io.Copy(sum, io.LimitReader(object, want.Size+1)); err != nil {
			return read, false, errStore(err)
		}
		if bytes.Equal(sum.Sum(nil), want.SHA256) {
			l.cache.verified.Add(key, verification{stamp, time.Now()})
			return read, false, nil
		}
		damage = fmt.Errorf("%s fails its integrity check", key)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return 0, false, errStore(err)
	}
	l.cache.verified.Remove(key)
	data, err := os.ReadFile(l.cache.path(l.repo.objects.tenant, name))
	if sum := sha256.Sum256(data); err != nil || !bytes.Equal(sum[:], want.SHA256) {
		return read, false, errDamaged(m.ID, damage)
	}
	err = l.repo.objects.bucket.Put(ctx, key, data)
	return read, err == nil, errStore(err)
}

// mend writes back each data key that the keyring holds, and of which the store has no whole copy left.
// It leaves one good copy alone, since copying that could undo a rewrap.
func (k *Keyring) mend(ctx context.Context) (mended []string, _ error) {
	if k.sealOnly {
		return nil, nil
	}
	for id, key := range sorted.Map(k.Copy().keys) {
		_, err := k.read(ctx, id)
		if fault.CodeOf(err) == fault.SnapshotDamaged {
			mended, err = append(mended, k.repo.objects.prefix+keysFolder+id), k.write(ctx, id, key.wrapped)
		}
		if err != nil {
			return nil, err
		}
	}
	return mended, nil
}

// verification is when a node last found a pack whole in the store, and the pack's bucket.Stamp then.
type verification struct {
	stamp string
	time  time.Time
}
