//go:build linux

package dev

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/driver"
	"github.com/yurt-sandbox/yurt/internal/flock"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

// Sweep waits until no stack runs on a data directory, and then removes
// the processes, VMs, mounts and cgroups that one which crashed has left.
func Sweep(ctx context.Context, path string) error {
	var dir *dataDir
	err := retry(ctx, time.Minute, func(context.Context) (err error) {
		if dir, err = openDataDir(path); err != nil && !errors.Is(err, errBusy) {
			return permanentError{err}
		}
		return err
	})
	if err != nil {
		return err
	}
	release, err := shareCgroups()
	if err != nil {
		return errors.Join(err, dir.close())
	}
	return errors.Join(dir.sweep(), release(), dir.close())
}

// marker is in the environment of every part, and so of the plugin and of Nomad's helpers.
// It tells this stack's processes from all others, whatever became of their parents and pids.
func (d *dataDir) marker() string { return "YURT_DEV_STACK=" + d.real }

// sweep removes what outlives the parts by design: the plugin, VMs, and the mounts of tasks.
func (d *dataDir) sweep() error {
	// The plugin goes first, or it could start a VM behind the removal's back.
	err := d.endMarked(d.isPlugin)
	for _, dir := range d.numbered("node") {
		err = errors.Join(err, driver.RemoveAll(dir))
	}
	err = errors.Join(err, d.endMarked(func(string) bool { return true }))
	for _, dir := range slices.Concat(d.numbered("alloc"), d.numbered(partClient)) {
		_, failure := volume.UnmountBelow(dir)
		err = errors.Join(err, failure)
	}
	return err
}

func (d *dataDir) hasVMs() bool {
	vms, _ := process.Below(d.real)
	return len(vms) > 0
}

// endOrphans ends the parts that a crashed stack left, and not its VMs, which the next plugin takes over.
func (d *dataDir) endOrphans() error {
	var parts []string
	pidFiles, _ := filepath.Glob(d.path("run", "*.pid"))
	for _, path := range pidFiles {
		if text, err := os.ReadFile(path); err == nil {
			parts = append(parts, strings.TrimSpace(string(text)))
		}
	}
	return d.endMarked(func(pid string) bool { return slices.Contains(parts, pid) || d.isPlugin(pid) })
}

func (d *dataDir) isPlugin(pid string) bool {
	command, _ := os.ReadFile("/proc/" + pid + "/cmdline")
	return slices.ContainsFunc(d.numbered("plugins"), func(dir string) bool { return string(command) == dir+"/yurt\x00" })
}

// endMarked kills the chosen among this stack's processes, and waits until they are gone.
func (d *dataDir) endMarked(chosen func(pid string) bool) error {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return err
	}
	var errs []error
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || !d.marks(pid) || !chosen(entry.Name()) {
			continue
		}
		fd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue // It has ended.
		}
		// Check the marker again: the pid could have been reused before the pidfd was opened.
		if d.marks(pid) && unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) == nil && !awaitExit(fd) {
			errs = append(errs, fmt.Errorf("process %d did not end", pid))
		}
		_ = unix.Close(fd)
	}
	return errors.Join(errs...)
}

func (d *dataDir) marks(pid int) bool {
	environ, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return bytes.Contains(append([]byte{0}, environ...), []byte("\x00"+d.marker()+"\x00"))
}

func awaitExit(pidfd int) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(stopGrace.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return n == 1
		}
	}
}

// shareCgroups looks after the cgroups that a Nomad client makes at its start. Their names are
// fixed, so all stacks share them: the last to leave removes them, unless they were there before the first.
func shareCgroups() (release func() error, err error) {
	if err := os.MkdirAll(runtimeDir, 0o755); err != nil {
		return nil, err
	}
	lock, err := flock.Open(filepath.Join(runtimeDir, "cgroups.lock"), os.O_RDWR|os.O_CREATE, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	ours := filepath.Join(runtimeDir, "cgroups.ours")
	if len(nomadCgroups()) == 0 {
		if err := os.WriteFile(ours, nil, 0o600); err != nil {
			return nil, errors.Join(err, lock.Close())
		}
	}
	return func() error {
		defer lock.Close()
		if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil || os.Remove(ours) != nil {
			return nil
		}
		var errs []error
		for _, dir := range slices.Backward(nomadCgroups()) {
			errs = append(errs, os.Remove(dir))
		}
		// The parent of the VMs' cgroups is made again when it is needed, and stays if it is in use.
		parents, _ := filepath.Glob("/sys/fs/cgroup/*/yurt")
		for _, dir := range append(parents, "/sys/fs/cgroup/yurt") {
			_ = unix.Rmdir(dir)
		}
		return errors.Join(errs...)
	}, nil
}

// nomadCgroups lists Nomad's cgroups of either version, parents first.
func nomadCgroups() (dirs []string) {
	for _, root := range []string{"nomad.slice", "cpu/nomad", "cpuset/nomad", "freezer/nomad", "memory/nomad"} {
		_ = filepath.WalkDir("/sys/fs/cgroup/"+root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	return dirs
}
