// Package template turns a template's name into something that a VMM can start.
//
// It builds three things, each when it is first needed and each from the one before: an image (a
// root disk and its kernel), an initramfs (the agent and that kernel's boot modules), and a snapshot
// of the booted guest. Each is named after everything that it depends on, and never changes once it is there.
package template

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

const DefaultImageDir = "/var/cache/yurt"

// kernelArgs keep a guest quiet: on its console, which is slow, and on its CPU, which the host pays for.
// The console still gets errors, since out-of-memory kills are among them.
// Huge pages are on request only, since one write to one would copy 2 MiB out of a shared snapshot.
const kernelArgs = "loglevel=4 audit=0 nowatchdog rcupdate.rcu_cpu_stall_suppress=1 transparent_hugepage=madvise cryptomgr.notests"

type Config struct {
	// ImageDir holds kernels and root disks. Several nodes on one host may share it.
	ImageDir    string
	SnapshotDir string
	// Agent is the path of yurt-guest.
	Agent string
	// VMM is a vmm.VMM or a *vmm.Releases. It boots the guests that snapshots are taken of, as the user UID.
	VMM vmm.Finder
	UID int
	// DiskRate limits those guests, which run tenants' commands.
	DiskRate vmm.DiskRate
}

// Store builds and keeps templates. Goroutines and processes may share its
// directories: one builds what is missing, and the others wait for it.
type Store struct {
	images, snapshots cache
	agent             agentFile
	vmm               vmm.Finder
	uid               int
	diskRate          vmm.DiskRate
	vmmInfo           atomic.Pointer[vmm.Info]
	// drops has an *atomic.Int64 for each owner, which counts the calls of Drop.
	drops sync.Map
}

// NewStore returns a store. It touches no disk until it is used.
func NewStore(config Config) *Store {
	s := &Store{agent: agentFile{path: config.Agent}, vmm: config.VMM, uid: config.UID, diskRate: config.DiskRate}
	s.images = cache{dir: absolute(cmp.Or(config.ImageDir, DefaultImageDir))}
	s.snapshots = cache{dir: absolute(config.SnapshotDir), release: s.removeBuilder}
	return s
}

func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil && path != "" {
		return full
	}
	return path
}

// Image is what a cold boot needs.
type Image struct {
	vmm.Image
	BaseDisk string
	Modules
}

// Shape is the size of a guest, which a snapshot fixes.
type Shape struct{ VCPUs, MemoryMiB, DiskMiB int }

// The least that a guest can have. With much less memory, its kernel hangs without a word.
const (
	MinMemoryMiB = 128
	MinDiskMiB   = 16
)

func (s Shape) check() error {
	switch {
	case s.VCPUs < 1 || s.VCPUs > vmm.MaxVCPUs:
		return fault.New(fault.Invalid, "a guest has 1 to %d vCPUs, not %d", vmm.MaxVCPUs, s.VCPUs)
	case s.MemoryMiB < MinMemoryMiB:
		return fault.New(fault.Invalid, "a guest needs at least %d MiB of memory, not %d", MinMemoryMiB, s.MemoryMiB)
	case s.DiskMiB < MinDiskMiB:
		return fault.New(fault.Invalid, "a guest needs at least %d MiB of disk, not %d", MinDiskMiB, s.DiskMiB)
	}
	return nil
}

// Snapshot is what a restore needs. Its guest is booted, and has no identity until it is prepared.
type Snapshot struct {
	Dir      string `json:"dir"`
	BaseDisk string `json:"base_disk"`
	// ID and ImageID are those of the very builds in Dir and BaseDisk. No other build has them, on any node.
	ID      string `json:"id"`
	ImageID string `json:"image_id"`
	// TopDisk, TopID, Settings and Network are the Build's.
	TopDisk  string         `json:"top_disk,omitempty"`
	TopID    string         `json:"top_id,omitempty"`
	Settings guest.Settings `json:"settings,omitzero"`
	Network  Network        `json:"network,omitzero"`
	Modules
	// VMM is the one that made it.
	VMM vmm.Info `json:"vmm,omitzero"`
}

// BaseDisk finds the root disk of one build of a template, if this node has it.
func (s *Store) BaseDisk(name, imageID string) (path string, found bool) {
	if Check(name) != nil {
		return "", false
	}
	image, err := s.images.use(imageEntry(name))
	return filepath.Join(image.dir, rootFile), err == nil && image.BuildID == imageID
}

// Image returns the template's files for a cold boot, and builds what is missing.
// It tells progress, which may be nil, of each slow step before it begins.
func (s *Store) Image(ctx context.Context, name string, progress func(string)) (Image, error) {
	progress = about(name, progress)
	image, err := s.image(ctx, name, progress)
	if err != nil {
		return Image{}, err
	}
	agentSum, err := s.agent.sum()
	if err != nil {
		return Image{}, err
	}
	return s.bootable(ctx, image, agentSum)
}

// Snapshot returns the template's snapshot for the shape, and builds what is missing.
// It tells progress, which may be nil, of each slow step before it begins.
func (s *Store) Snapshot(ctx context.Context, name string, shape Shape, room Room, progress func(string)) (Snapshot, error) {
	// What fails quickly comes before the image, which may take minutes.
	if err := cmp.Or(Check(name), s.checkBoot(ctx, shape)); err != nil {
		return Snapshot{}, err
	}
	progress = about(name, progress)
	image, err := s.image(ctx, name, progress)
	if err != nil {
		return Snapshot{}, err
	}
	build := Build{RootID: image.BuildID, Root: filepath.Join(image.dir, rootFile), Settings: settings[name]}
	snapshot, err := s.ensureSnapshot(ctx, name, image, build, shape, room, progress)
	if err != nil {
		return Snapshot{}, fmt.Errorf("making a snapshot of template %s: %w", name, err)
	}
	return snapshot, nil
}

// checkBoot says what would keep the store from booting any guest of that shape.
func (s *Store) checkBoot(ctx context.Context, shape Shape) error {
	if s.snapshots.dir == "" {
		return errors.New("the template store has no directory for snapshots")
	}
	if err := shape.check(); err != nil {
		return err
	}
	if _, err := s.agent.sum(); err != nil {
		return err
	}
	_, err := s.release(ctx)
	return err
}

func (s *Store) image(ctx context.Context, name string, progress func(string)) (entry, error) {
	if err := Check(name); err != nil {
		return entry{}, err
	}
	waiting := func() { progress("waiting for its image, which is being built") }
	image, err := s.images.ensure(ctx, imageEntry(name), waiting, func(out, scratch string) error {
		s.pruneImages()
		switch name {
		case interpreter.Template:
			return s.buildInterpreter(ctx, out, scratch, progress)
		case dockerTemplate:
			return s.buildDocker(ctx, out, scratch, progress)
		}
		return buildImage(ctx, recipes[name], out, scratch, progress)
	})
	if err != nil {
		return entry{}, fmt.Errorf("building template %s: %w", name, err)
	}
	return image, nil
}

// bootable joins an image and the agent.
func (s *Store) bootable(ctx context.Context, image entry, agentSum [sha256.Size]byte) (Image, error) {
	key := entryName(initramfsPrefix, image.BuildID, agentSum)
	initramfs, err := s.images.ensure(ctx, key, func() {}, func(out, _ string) error {
		s.pruneImages()
		agent, err := loadAgent(s.agent.path)
		if err != nil {
			return err
		}
		if sha256.Sum256(agent) != agentSum {
			return fmt.Errorf("the guest agent %s was replaced meanwhile; try again", s.agent.path)
		}
		return writeInitramfs(filepath.Join(out, initramfsFile), agent, image.dir)
	})
	if err != nil {
		return Image{}, fmt.Errorf("packing the initramfs: %w", err)
	}
	return Image{
		Image:    vmm.Image{Kernel: filepath.Join(image.dir, kernelFile), Initrd: filepath.Join(initramfs.dir, initramfsFile), Args: kernelArgs},
		BaseDisk: filepath.Join(image.dir, rootFile),
	}, nil
}

func about(name string, progress func(string)) func(string) {
	return func(message string) {
		if progress != nil {
			progress("Template " + name + ": " + message)
		}
	}
}

// Prerequisites says what keeps the store from making every template, and how to mend that.
// The tools that build images are needed only while one is missing.
func (s *Store) Prerequisites() error {
	if _, err := s.agent.sum(); err != nil {
		return err
	}
	for _, name := range Names() {
		if _, err := os.Stat(filepath.Join(s.images.dir, imageEntry(name), manifestFile)); err != nil {
			return Prerequisites()
		}
	}
	return nil
}
