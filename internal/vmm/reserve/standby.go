//go:build linux

package reserve

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/flock"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
	"github.com/yurt-sandbox/yurt/internal/vmm/qemu"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// VMs outlive the plugin, and go on writing. So a second process, the standby, sleeps until the plugin has ended,
// and then guards the disk until the next plugin is there or no VM is left. It only freezes: the next plugin thaws.
//
// Two locks hand over between them. A plugin holds the one on the data directory, which tells a standby to leave.
// A standby holds the one on standbyLock while it is at work, which the next plugin waits for.
const (
	role        = "yurt-disk-guard"
	standbyLock = "standby.lock"

	freezeTimeout = 10 * time.Second
)

// Doing this in init lets any program that can start a standby also run as one.
func init() {
	if len(os.Args) != 2 || os.Args[0] != role {
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte(role), 0) // for ps
	_, _ = io.Copy(io.Discard, os.Stdin)                 // the plugin has the other end
	if standBy(os.Args[1]) != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// TakeOver relieves the standby of an earlier process, and keeps one ready for when this process or ctx ends.
func TakeOver(ctx context.Context, dir string, log *slog.Logger) error {
	claim, err := flock.Open(filepath.Dir(dir), os.O_RDONLY, unix.LOCK_SH)
	if err != nil {
		return err
	}
	relieved, err := flock.Open(filepath.Join(filepath.Dir(dir), standbyLock), os.O_CREATE, unix.LOCK_EX)
	if err != nil {
		return errors.Join(err, claim.Close())
	}
	_ = relieved.Close()
	context.AfterFunc(ctx, func() { _ = claim.Close() })
	go func() {
		for {
			err := runStandby(ctx, dir)
			if ctx.Err() != nil {
				return
			}
			log.Warn("the disk's standby guard has ended, and is started again", "error", err)
			_ = wait.For(ctx, time.Second)
		}
	}()
	return nil
}

func runStandby(ctx context.Context, dir string) error {
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{role, dir}, Dir: "/", SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	alive, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = alive.Close() })()
	return cmd.Run()
}

func standBy(dir string) error {
	working, err := flock.Open(filepath.Join(filepath.Dir(dir), standbyLock), os.O_RDONLY, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer func() { _ = working.Close() }()
	// A process that ends closes its files one by one, so the old plugin's lock may outlast its pipe.
	for began := time.Now(); hasPlugin(dir); time.Sleep(minInterval) {
		if time.Since(began) > time.Second {
			return nil
		}
	}
	if vms, err := process.Below(dir); len(vms) == 0 {
		return err
	}
	g, err := Open(dir, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	ctx, leave := context.WithCancel(context.Background())
	defer leave()
	var frozen sync.Map
	g.Run(ctx, func(v Verdict) {
		if len(g.vms) == 0 || hasPlugin(dir) {
			leave()
			return
		}
		for id, spec := range g.specs {
			if !v.Stops(id) || !strings.HasPrefix(spec.Dir, dir+"/") {
				continue
			}
			if _, begun := frozen.LoadOrStore(id, true); !begun {
				go func(name string) {
					if freeze(ctx, name, spec) != nil {
						frozen.Delete(id)
					}
				}(g.vms[id].VMM)
			}
		}
	})
	return nil
}

func hasPlugin(dir string) bool {
	probe, err := flock.Open(filepath.Dir(dir), os.O_RDONLY, unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		_ = probe.Close()
	}
	return err != nil
}

func freeze(ctx context.Context, name string, spec vmm.Spec) error {
	var hypervisor vmm.VMM = firecracker.New(firecracker.Config{})
	if name == qemu.Name {
		hypervisor = qemu.New(qemu.Config{})
	}
	ctx, cancel := context.WithTimeout(ctx, freezeTimeout)
	defer cancel()
	machine, err := hypervisor.Reattach(ctx, spec)
	if err != nil {
		return err
	}
	defer machine.Detach()
	return machine.Freeze(ctx)
}
