package snapshot

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

var allFolders = []string{
	manifestsFolder, packsFolder, keysFolder, keyCopiesFolder, namesFolder, deletedFolder, holdsFolder, pausedFolder,
	endedFolder, askedFolder, sandboxLogsFolder,
	tagsFolder, recordsFolder, reportsFolder, logsFolder, cancelsFolder, stepsFolder, uploadsFolder, partsFolder, usedFolder,
}

// Size returns the bytes of all the tenant's objects, with those that are deleted and not yet collected. It lists them all.
func (s *Shelf) Size(ctx context.Context) (int64, error) {
	var total atomic.Int64
	lists, ctx := errgroup.WithContext(ctx)
	lists.SetLimit(4)
	for _, folder := range allFolders {
		lists.Go(func() error {
			objects, err := s.list(ctx, folder, "")
			for _, object := range objects {
				total.Add(object.Size)
			}
			return err
		})
	}
	err := lists.Wait()
	return total.Load(), err
}
