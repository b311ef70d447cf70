package template

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// kernelTemplate is the quickest to build, for a node that has no kernel yet.
const kernelTemplate = "slim"

// Build is a template of a tenant's, or an image, as this node has it.
type Build struct {
	// Owner is the tenant. Owners share no snapshot.
	Owner string
	// Root and Top are the paths of read-only ext4 disks, and equal ids mean equal bytes.
	// Top is optional, and is an overlayfs layer over Root.
	RootID, Root string
	TopID, Top   string
	Settings     guest.Settings
}

// SnapshotOf is Snapshot for a build, which boots with this node's kernel.
// If its start or ready command fails, the error is a fault.StartFailed.
func (s *Store) SnapshotOf(ctx context.Context, build Build, shape Shape, room Room, progress func(string)) (Snapshot, error) {
	if build.Owner == "" || build.RootID == "" || (build.Top == "") != (build.TopID == "") {
		return Snapshot{}, errors.New("a build needs an owner, and an id for each of its disks")
	}
	if room.Limits.MemoryMiB == 0 || room.Limits.CPUs == 0 {
		return Snapshot{}, errors.New("a build's commands need limits on their memory and CPU")
	}
	if err := s.checkBoot(ctx, shape); err != nil {
		return Snapshot{}, err
	}
	drops := s.dropsOf(build.Owner)
	before := drops.Load()
	kernel, err := s.kernelFor(ctx, build, progress)
	if err != nil {
		return Snapshot{}, err
	}
	snapshot, err := s.ensureSnapshot(ctx, ownerPrefix(build.Owner), kernel, build, shape, room, about("build", progress))
	if err == nil && drops.Load() != before {
		err = errors.Join(errors.New("its tenant's templates were removed from this node meanwhile"), s.removeSnapshots(build.Owner))
	}
	if err != nil {
		return Snapshot{}, fmt.Errorf("starting the template: %w", err)
	}
	return snapshot, nil
}

func (s *Store) kernelFor(ctx context.Context, build Build, progress func(string)) (entry, error) {
	if kernel, found := s.presentKernel(build); found {
		return kernel, nil
	}
	return s.image(ctx, kernelTemplate, about(kernelTemplate, progress))
}

// presentKernel prefers the image that is the build's root, since only that has its kernel's other modules.
func (s *Store) presentKernel(build Build) (_ entry, found bool) {
	var present []entry
	for _, name := range Names() {
		if image, err := s.images.use(imageEntry(name)); err == nil {
			present = append(present, image)
		}
	}
	if len(present) == 0 {
		return entry{}, false
	}
	return present[max(0, slices.IndexFunc(present, func(image entry) bool { return image.BuildID == build.RootID }))], true
}

// Drop removes the snapshots of an owner's builds, which hold its data in clear. One that is being made fails.
func (s *Store) Drop(owner string) error {
	s.dropsOf(owner).Add(1)
	return s.removeSnapshots(owner)
}

func (s *Store) removeSnapshots(owner string) error {
	finished, _, err := s.SnapshotsOf(owner)
	for _, dir := range finished {
		err = errors.Join(err, s.Evict(dir))
	}
	return err
}

// SnapshotsOf lists the directories of an owner's snapshots. That of a finished one was modified at its last use.
func (s *Store) SnapshotsOf(owner string) (finished, unfinished []string, _ error) {
	files, err := os.ReadDir(s.snapshots.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	prefix := ownerPrefix(owner) + "-"
	for _, file := range files {
		switch dir := filepath.Join(s.snapshots.dir, file.Name()); {
		case strings.HasPrefix(file.Name(), prefix):
			finished = append(finished, dir)
		case strings.HasPrefix(file.Name(), scratchPrefix+prefix):
			unfinished = append(unfinished, filepath.Join(dir, outDir))
		}
	}
	return finished, unfinished, err
}

// Evict removes a finished snapshot.
func (s *Store) Evict(dir string) error { return s.snapshots.discard(filepath.Base(dir)) }

func (s *Store) dropsOf(owner string) *atomic.Int64 {
	count, _ := s.drops.LoadOrStore(owner, new(atomic.Int64))
	return count.(*atomic.Int64)
}

// ownerPrefix starts the names of an owner's snapshots.
func ownerPrefix(owner string) string {
	sum := sha256.Sum256([]byte(owner))
	return fmt.Sprintf("build%x", sum[:16])
}
