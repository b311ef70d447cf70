package template

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// linkPrefix starts the names of the entries that have a hard link to the root disk of a running VM.
const linkPrefix = "held"

// release returns the VMM that makes snapshots now.
func (s *Store) release(ctx context.Context) (vmm.Release, error) {
	if releases, several := s.vmm.(*vmm.Releases); several {
		return releases.Current(ctx)
	}
	only, _ := s.vmm.(vmm.VMM)
	if info := s.vmmInfo.Load(); info != nil {
		return vmm.Release{VMM: only, Info: *info}, nil
	}
	info, err := s.vmm.Probe(ctx)
	if err == nil {
		s.vmmInfo.Store(&info)
	}
	return vmm.Release{VMM: only, Info: info}, err
}

// Build is the build that the snapshot's guest runs, without its owner.
func (t Snapshot) Build() Build {
	return Build{RootID: t.ImageID, Root: t.BaseDisk, TopID: t.TopID, Top: t.TopDisk, Settings: t.Settings, Network: t.Network}
}

// Outdated reports whether the snapshot would now be made with another VMM, kernel, agent or image. It builds nothing.
func (s *Store) Outdated(ctx context.Context, old Snapshot, shape Shape) bool {
	agentSum, agentErr := s.agent.sum()
	release, vmmErr := s.release(ctx)
	name := filepath.Base(old.Dir)
	if agentErr != nil || vmmErr != nil || !entryPattern.MatchString(name) {
		return false // no better one can be made
	}
	prefix, build := name[:strings.LastIndex(name, "-")], old.Build()
	kernel, found := s.presentKernel(build)
	if Check(prefix) == nil {
		image, err := s.images.use(imageEntry(prefix))
		kernel, found, build = image, err == nil, Build{RootID: image.BuildID, Settings: settings[prefix]}
	}
	return !found || snapshotEntry(prefix, kernel, s.presentModules(kernel, build), build, agentSum, release.Info, shape) != name
}

// Keep stops Prune from removing the files that a VM was started from, which the VM's first snapshot must store. Call it every few minutes.
// An image's root disk gets a second name, so that an operator can remove the image to have it built again.
func (t Snapshot) Keep() {
	link := linkedDisk(t)
	// Each of these may fail, as on a read-only disk, and RootDisk then says what is missing.
	if _, err := os.Stat(link); err != nil && t.hasImage() && os.MkdirAll(filepath.Dir(link), 0o755) == nil {
		if os.Link(t.BaseDisk, link) == nil && !t.hasImage() {
			_ = os.Remove(link) // the image was replaced that instant
		}
	}
	dirs := []string{filepath.Dir(link), t.Dir}
	if t.ModulesDisk != "" {
		dirs = append(dirs, filepath.Dir(t.ModulesDisk))
	}
	for _, dir := range dirs {
		_ = os.Chtimes(dir, time.Time{}, time.Now())
	}
}

// RootDisk returns a path that has the very bytes of the root disk that a VM was started with.
func (t Snapshot) RootDisk() (string, error) {
	if !isImage(t.BaseDisk) || t.hasImage() {
		return t.BaseDisk, nil
	}
	if _, err := os.Stat(linkedDisk(t)); errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("the image %s was removed while the sandbox ran from it", filepath.Dir(t.BaseDisk))
	}
	return linkedDisk(t), nil
}

// isImage also knows the images of an earlier image_dir.
func isImage(disk string) bool {
	return filepath.Base(disk) == rootFile && entryPattern.MatchString(filepath.Base(filepath.Dir(disk)))
}

// linkedDisk is beside the image, since a hard link cannot leave its file system.
func linkedDisk(t Snapshot) string {
	return filepath.Join(filepath.Dir(filepath.Dir(t.BaseDisk)), entryName(linkPrefix, t.ImageID), rootFile)
}

// hasImage reports whether BaseDisk belongs to an image, which is still the same build.
func (t Snapshot) hasImage() bool {
	var found entry
	data, err := os.ReadFile(filepath.Join(filepath.Dir(t.BaseDisk), manifestFile))
	return err == nil && json.Unmarshal(data, &found) == nil && found.BuildID == t.ImageID
}
