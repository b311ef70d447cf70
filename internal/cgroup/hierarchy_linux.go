package cgroup

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/flock"
)

const (
	periodMicros   = 100_000
	minQuotaMicros = 1_000
)

// hierarchy says where the host has mounted each controller.
type hierarchy struct {
	unified              bool // version 2
	memory, cpu, cpuacct string
	cpuset               string // needed, and joined, only by groups that are pinned to some cores
	nomadShare           string // the file that lists the cores which no job has reserved
}

var detect = sync.OnceValues(func() (*hierarchy, error) {
	if isMount(root, unix.CGROUP2_SUPER_MAGIC) {
		return &hierarchy{unified: true, memory: root, cpu: root, cpuacct: root, cpuset: root, nomadShare: root + "/nomad.slice/share.slice/cpuset.cpus"}, nil
	}
	h := &hierarchy{memory: root + "/memory", cpu: root + "/cpu", cpuacct: root + "/cpuacct", cpuset: root + "/cpuset"}
	h.nomadShare = h.cpuset + "/nomad/share/cpuset.cpus"
	for _, mount := range h.mounts() {
		if !isMount(mount, unix.CGROUP_SUPER_MAGIC) {
			return nil, fmt.Errorf("found neither cgroup v2 at %s nor cgroup v1 at %s: mount one of them", root, mount)
		}
	}
	return h, nil
})

func isMount(path string, magic int64) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == magic
}

// mounts lists memory first: a process is a member from when it joins that one.
func (h *hierarchy) mounts() []string {
	return slices.Compact([]string{h.memory, h.cpu, h.cpuacct})
}

func (h *hierarchy) createParent() error {
	if err := os.MkdirAll(filepath.Join(h.memory, parent), 0o755); err != nil {
		return fmt.Errorf("create cgroup: %w", err)
	}
	if !h.unified {
		return nil
	}
	return enable("+cpu +memory")
}

// enable hands version 2 controllers down to yurt's groups.
func enable(controllers string) error {
	for _, dir := range []string{root, filepath.Join(root, parent)} {
		if err := write(filepath.Join(dir, "cgroup.subtree_control"), controllers); err != nil {
			return fmt.Errorf("enable the controllers %s (a container must share the host's cgroup namespace): %w", controllers, err)
		}
	}
	return nil
}

type setting struct {
	mount, file, value string
	optional           bool // the file is absent where the kernel lacks the feature
}

func (h *hierarchy) settings(limits Limits) []setting {
	var settings []setting
	set := func(mount, file string, value int) {
		settings = append(settings, setting{mount: mount, file: file, value: strconv.Itoa(value)})
	}

	switch {
	case limits.CPUShares == 0:
	case h.unified:
		set(h.cpu, "cpu.weight", min(max(limits.CPUShares/10, 1), 10_000))
	default:
		set(h.cpu, "cpu.shares", min(max(limits.CPUShares, 2), 262_144))
	}

	switch quota := max(int(limits.CPUs*periodMicros), minQuotaMicros); {
	case limits.CPUs == 0:
	case h.unified:
		settings = append(settings, setting{mount: h.cpu, file: "cpu.max", value: fmt.Sprint(quota, periodMicros)})
	default:
		set(h.cpu, "cpu.cfs_period_us", periodMicros)
		set(h.cpu, "cpu.cfs_quota_us", quota)
	}

	// Swap would stretch the limit, and leave a guest's memory on a disk.
	switch {
	case limits.MemoryMiB == 0:
	case h.unified:
		set(h.memory, "memory.max", limits.MemoryMiB<<20)
		settings = append(settings, setting{mount: h.memory, file: "memory.swap.max", value: "0", optional: true})
	default:
		set(h.memory, "memory.limit_in_bytes", limits.MemoryMiB<<20)
		set(h.memory, "memory.swappiness", 0)
	}
	return settings
}

func write(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

// temporaryPrefix has a character that no VM's id has.
const temporaryPrefix = "temporary_"

// Temporary makes a group that is not meant to outlive this process. If remove is never called, or fails, SweepTemporary makes up for it.
func Temporary(limits Limits) (_ Group, remove func(), _ error) {
	g, err := Named(temporaryPrefix + rand.Text())
	if err == nil {
		err = g.createParent()
	}
	if err != nil {
		return g, nil, err
	}
	lock, err := g.lockParent(unix.LOCK_SH)
	if err != nil {
		return g, nil, err
	}
	if err := g.Create(limits); err != nil {
		return g, nil, errors.Join(err, lock.Close())
	}
	return g, func() { _, _ = g.Remove(), lock.Close() }, nil
}

// SweepTemporary removes the groups that dead processes left. It does nothing while any process of the host uses one.
func SweepTemporary() error {
	h, err := detect()
	if err != nil {
		return err
	}
	lock, err := h.lockParent(unix.LOCK_EX | unix.LOCK_NB)
	if isGone(err) || errors.Is(err, unix.EWOULDBLOCK) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()
	names, err := lock.Readdirnames(0)
	for _, name := range names {
		if strings.HasPrefix(name, temporaryPrefix) {
			err = errors.Join(err, Group{name: name, hierarchy: h}.Remove())
		}
	}
	return err
}

// lockParent holds a lock until the file is closed, or the process dies.
func (h *hierarchy) lockParent(how int) (*os.File, error) {
	return flock.Open(filepath.Join(h.memory, parent), os.O_RDONLY, how)
}
