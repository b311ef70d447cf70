// Package systemd runs a template's systemd beside the agent.
//
// The agent stays the machine's first process, out of reach of signals and of the commands' limits. systemd is the first
// of a namespace of processes, which every later command joins. So to commands the guest looks like any machine with systemd.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/launch"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
)

// Tool is the name under which the agent's program runs Exec.
const Tool = "start-systemd"

// masked are the units that would undo what the agent has set up, or wait for what a sandbox lacks.
var masked = []string{
	// The host reaches the agent through eth0.
	"systemd-networkd.service", "systemd-networkd.socket", "systemd-networkd-wait-online.service",
	"NetworkManager.service", "NetworkManager-wait-online.service", "networking.service", "dhcpcd.service",
	// Nobody is at the console.
	"console-getty.service", "getty.target", "systemd-firstboot.service",
	// /tmp stays on the disk, and keeps the template's files.
	"tmp.mount",
}

// Boot starts systemd, and returns once it has started the enabled units, or they have failed. Services get env.
// When systemd ends, so does the VM.
func Boot(ctx context.Context, runner *proc.Runner, env map[string]string) error {
	at := slices.IndexFunc(guest.SystemdPaths, func(path string) bool { return unix.Access(path, unix.X_OK) == nil })
	if at < 0 {
		return errors.New("it is not installed")
	}
	if err := configure(env); err != nil {
		return err
	}
	process, err := runner.StartInit(guest.ToolsDir+"/"+Tool, guest.SystemdPaths[at])
	if err != nil {
		return err
	}
	go func() { endMachine(process.Wait()) }()
	return await(ctx, runner)
}

// configure puts all in /run, which is in memory under systemd, so none of it ends up in a template.
func configure(env map[string]string) error {
	if err := unix.Mount("tmpfs", "/run", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755,size=20%"); err != nil {
		return os.NewSyscallError("mount /run", err)
	}
	var variables []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		variables = append(variables, fmt.Sprintf("%q", name+"="+env[name]))
	}
	err := errors.Join(
		os.MkdirAll("/run/systemd/system", 0o755),
		// Services would inherit the score that Exec gives systemd.
		dropIn("system", "[Manager]\nShowStatus=no\nDefaultOOMScoreAdjust=0\nDefaultEnvironment="+strings.Join(variables, " ")),
		// journalctl would not find a journal on the disk, since that is kept under the machine id, and each clone has a new one.
		dropIn("journald", "[Journal]\nStorage=volatile"),
		// This hides the distribution's rules, which may empty /tmp at each boot, or once its files are some days old.
		os.MkdirAll("/run/tmpfiles.d", 0o755),
		os.WriteFile("/run/tmpfiles.d/tmp.conf", []byte("d /tmp 1777 root root -\nd /var/tmp 1777 root root -\n"), 0o644),
	)
	for _, unit := range masked {
		err = errors.Join(err, os.Symlink(os.DevNull, "/run/systemd/system/"+unit))
	}
	return err
}

func dropIn(program, text string) error {
	dir := "/run/systemd/" + program + ".conf.d"
	return errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "yurt.conf"), []byte(text+"\n"), 0o644))
}

// Exec is the first process of the namespace, until it has prepared that for the systemd that args name.
func Exec(args []string) error {
	err := errors.Join(
		unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""),
		// The kernel spares only the machine's own first process when memory runs out.
		os.WriteFile("/proc/self/oom_score_adj", []byte("-999"), 0),
	)
	if err != nil {
		return err
	}
	// With this variable, systemd leaves the clock, the kernel's arguments and the disks alone.
	return syscall.Exec(args[1], args[1:], []string{"container=yurt"})
}

const (
	pause       = 250 * time.Millisecond
	jobsTimeout = 30 * time.Second
)

// await asks as root, since other users reach systemd only through D-Bus, which an image may lack.
func await(ctx context.Context, runner *proc.Runner) error {
	systemctl := func(ctx context.Context, args ...string) string {
		return strings.TrimSpace(string(launch.Run(ctx, runner, proc.Spec{Command: "systemctl", Args: args, User: "0"}).Output))
	}
	for ctx.Err() == nil {
		if _, err := os.Stat("/run/systemd/private"); err == nil {
			if state := systemctl(ctx, "is-system-running"); state == "running" || state == "degraded" {
				return nil
			}
		}
		time.Sleep(pause)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), jobsTimeout)
	defer cancel()
	return fmt.Errorf("it is still starting %s", strings.Join(strings.Fields(systemctl(ctx, "list-jobs", "--no-legend")), " "))
}

// endMachine does what systemd asked of the kernel. In a namespace, that only ends its first process, with a signal that says which.
func endMachine(exit guest.Exit) {
	unix.Sync()
	switch syscall.Signal(exit.Signal) {
	case syscall.SIGHUP:
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	case syscall.SIGINT:
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
	default:
		// The kernel panics, and the host reports a crash with these words.
		fmt.Fprintf(os.Stderr, "systemd ended with status %d\n", exit.Code)
		os.Exit(1)
	}
}
