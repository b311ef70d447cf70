//go:build linux

package process

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	recordFile    = "process.json"
	recordVersion = 1

	abortTimeout = time.Minute
)

// record is written once a VM has fully started.
type record struct {
	Version int    `json:"version"`
	VMM     string `json:"vmm"`
	PID     int    `json:"pid"`
}

// Dir is where the VMM keeps the files of a VM.
func Dir(spec vmm.Spec) string { return filepath.Join(spec.Dir, "vm") }

// Disk is the VM's writable disk.
func Disk(spec vmm.Spec) string { return filepath.Join(Dir(spec), "disk.ext4") }

// Plan is a VMM's part in starting a VM, in the order in which Launch takes it.
type Plan struct {
	VMM string
	// MakeDisk creates the writable disk at path.
	MakeDisk func(path string) error
	// Command prepares Dir and returns the VMM's command line. Launch closes
	// its ExtraFiles.
	Command func() (*exec.Cmd, error)
	// Enter calls start on a thread in the namespaces that the VMM inherits.
	Enter func(start func() error) error
	// Run takes the new process to a running guest. Its context ends if the
	// process does.
	Run func(context.Context, *Process) error
}

// Launch starts a VM. If it fails, it leaves nothing behind.
func Launch(ctx context.Context, spec vmm.Spec, plan Plan) (*Process, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	group, err := reserve(spec)
	if err != nil {
		return nil, err
	}
	p, err := start(spec, group, plan)
	if err == nil {
		err = p.run(ctx, spec, plan)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start %s: %w", plan.VMM, err), Cleanup(spec))
	}
	return p, nil
}

// reserve makes the directory and the cgroup, and harms no VM that has either.
func reserve(spec vmm.Spec) (cgroup.Group, error) {
	group, err := cgroup.Named(spec.ID)
	if err != nil {
		return group, err
	}
	if err := os.MkdirAll(spec.Dir, 0o700); err != nil {
		return group, err
	}
	if err = os.Mkdir(Dir(spec), 0o700); err == nil {
		var registered bool
		if registered, err = register(spec); err == nil {
			err = group.Create(spec.Limits)
		}
		if err != nil && registered {
			_ = unregister(spec)
		}
		if err != nil {
			_ = os.Remove(Dir(spec))
		}
	}
	if errors.Is(err, fs.ErrExist) {
		err = fmt.Errorf("VM %s exists, or was not cleaned up: %w", spec.ID, err)
	}
	return group, err
}

func start(spec vmm.Spec, group cgroup.Group, plan Plan) (*Process, error) {
	if err := plan.MakeDisk(Disk(spec)); err != nil {
		return nil, fmt.Errorf("make the writable disk: %w", err)
	}
	cmd, err := plan.Command()
	if err != nil {
		return nil, err
	}
	defer func() {
		for _, file := range cmd.ExtraFiles {
			_ = file.Close()
		}
	}()
	output, err := createConsolePipe(Dir(spec))
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()
	console, err := openConsole(Dir(spec))
	if err != nil {
		return nil, err
	}

	pidfd := -1
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.PidFD = true, &pidfd
	cmd.Dir, cmd.Stdout, cmd.Stderr = Dir(spec), output, output
	cmd.Env = []string{} // the caller's may hold tokens
	if err = plan.Enter(func() error { return group.Start(cmd) }); err == nil && pidfd < 0 {
		err = errors.Join(errors.New("this kernel has no pidfds: yurt needs Linux 5.10 or later"), cmd.Process.Kill(), cmd.Wait())
	}
	if err != nil {
		console.close()
		return nil, err
	}
	pid := cmd.Process.Pid
	_ = cmd.Process.Release()
	unshield(pid)
	return watch(pid, pidfd, true, group, console), nil
}

func (p *Process) run(ctx context.Context, spec vmm.Spec, plan Plan) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	wait.AfterClose(ctx, p.done, cancel)

	err := plan.Run(ctx, p)
	if err == nil {
		err = writeRecord(spec, record{Version: recordVersion, VMM: plan.VMM, PID: p.pid})
	}
	if err == nil {
		return nil
	}

	if wait.Closed(p.done) && errors.Is(err, context.Canceled) {
		err = errors.New("the VMM exited")
	}
	abort, release := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
	defer release()
	err = errors.Join(err, p.Kill(abort))
	if p.OOMKilled() {
		return fmt.Errorf("it passed its memory limit of %d MiB: %w", spec.Limits.MemoryMiB, err)
	}
	if tail := p.console.text(errorTail); tail != "" {
		return fmt.Errorf("%w; its last output: %s", err, tail)
	}
	return err
}

func writeRecord(spec vmm.Spec, r record) error {
	// No VM survives a power cut, so its record need not.
	return atomicfile.WriteVolatileJSON(filepath.Join(Dir(spec), recordFile), r, 0o600)
}

// Reattach finds the process that Launch started for the VMM called name.
func Reattach(spec vmm.Spec, name string) (*Process, error) {
	group, err := locate(spec)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(filepath.Join(Dir(spec), recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, vmm.ErrGone
	}
	if err != nil {
		return nil, err
	}
	var r record
	if err := json.Unmarshal(data, &r); err != nil {
		return nil, fmt.Errorf("%w: its record was torn by a power cut: %w", vmm.ErrGone, err)
	}
	if r.Version != recordVersion {
		return nil, fmt.Errorf("VM %s has a record of version %d, and this yurt reads version %d", spec.ID, r.Version, recordVersion)
	}

	pidfd, err := group.OpenProcess(r.PID)
	if errors.Is(err, os.ErrProcessDone) {
		if group.OOMKilled() {
			return nil, fmt.Errorf("%w: it passed its memory limit", vmm.ErrGone)
		}
		return nil, vmm.ErrGone
	}
	if err != nil {
		return nil, err
	}
	if r.VMM != name {
		_ = syscall.Close(pidfd)
		return nil, fmt.Errorf("VM %s runs on %s, not %s", spec.ID, r.VMM, name)
	}
	console, err := openConsole(Dir(spec))
	if err != nil {
		_ = syscall.Close(pidfd)
		return nil, err
	}
	return watch(r.PID, pidfd, false, group, console), nil
}

// Cleanup implements vmm.VMM's Cleanup, for any VMM.
func Cleanup(spec vmm.Spec) error {
	group, err := locate(spec)
	if err != nil {
		return err
	}
	if err := group.Remove(); err != nil {
		return err
	}
	if err := unregister(spec); err != nil {
		return err
	}
	if _, err := os.Lstat(Dir(spec)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := files.Erase(Dir(spec)); err != nil {
		return err
	}
	return volume.Discard(spec.Dir)
}

func locate(spec vmm.Spec) (cgroup.Group, error) {
	if err := spec.ValidateLocation(); err != nil {
		return cgroup.Group{}, err
	}
	return cgroup.Named(spec.ID)
}

// CheckHost tells whether the host has what every VMM needs.
func CheckHost() error {
	if os.Geteuid() != 0 {
		return errors.New("running VMs needs root, for their namespaces and cgroups")
	}
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		return fmt.Errorf("a VM's network needs a tap (try `modprobe tun`): %w", err)
	}
	if _, err := files.FindMkfs(); err != nil {
		return err
	}
	return cgroup.Check()
}
