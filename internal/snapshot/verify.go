package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sync/errgroup"
)

// LoadWhole is Load for a lineage that is about to save. It also asks the store for each pack, without
// reading it, since a snapshot that built on a lost one could never be restored. After an error there is no head.
func (l *Lineage) LoadWhole(ctx context.Context, id string) (err error) {
	defer func() {
		if err != nil {
			l.head = nil
		}
	}()
	m, err := l.Load(ctx, id)
	if err != nil {
		return err
	}
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(4 * transfers)
	for _, name := range m.packNames() {
		checks.Go(func() error {
			key := l.shelf.prefix + packsFolder + name
			object, err := l.shelf.bucket.Get(ctx, key)
			if errors.Is(err, fs.ErrNotExist) {
				return errDamaged(id, fmt.Errorf("the store lacks %s", key))
			} else if err != nil {
				return errStore(err)
			}
			_ = object.Close()
			return nil
		})
	}
	return checks.Wait()
}
