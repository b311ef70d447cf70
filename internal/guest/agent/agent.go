// Package agent is a guest's PID 1. It starts from the initramfs, brings the system up, and then
// serves the host: E2B's envd protocol on one port, and yurt's control service on another.
//
// The initramfs stays in memory, so the agent needs no disk to answer.
package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/containers"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/control"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/server"
)

// Main runs the guest. It never returns: on a failure it says why on the console and ends the VM.
func Main() {
	runTool()
	if os.Getpid() != 1 || !inInitramfs() {
		fmt.Fprintln(os.Stderr, "yurt-guest runs only inside a sandbox, as its first process; the driver puts it there")
		os.Exit(2)
	}
	slog.Error("yurt-guest failed", "error", run())
	// An exit would panic the kernel, whose trace would bury the message.
	_ = unix.IoctlSetInt(unix.Stderr, unix.TCSBRK, 1) // waits for the console to drain
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	os.Exit(1)
}

// inInitramfs tells a guest from a container, whose first process has the same id.
func inInitramfs() bool {
	info, err := os.Stat(guest.ModulesDir)
	return err == nil && info.IsDir()
}

func run() error {
	protectAgent()
	var attached atomic.Int64
	system := control.System{Attached: func() int { return int(attached.Load()) }}
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"loading modules", loadModules},
		{"mounting the root", func() error { return mountRoot(&system) }},
		{"mounting the kernel's file systems", mountSystem},
		{"adding tools", addTools},
		{"mounting the kernel's modules", mountModules},
		{"mounting the stores of containers", func() (err error) {
			system.Stores, err = containers.MountStores(system.Disk)
			return err
		}},
		{"adding devices", addDevices},
		{"tuning the kernel", tuneKernel},
		{"limiting commands", limitCommands},
		{"configuring the network", func() error { return configureNetwork(system.Own) }},
	} {
		if err := step.run(); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	addPowerCommands(system.Own)
	runner, err := proc.New(proc.Config{Cgroup: commandsCgroup, Contain: true, User: guest.DefaultUser})
	if err != nil {
		return err
	}
	failed := make(chan error)
	// The control port opens last, so an answer there means that all is up.
	for _, service := range []struct {
		port    int
		handler http.Handler
	}{
		{guest.EnvdPort, counted(server.New(runner), &attached)},
		{guest.ControlPort, control.New(runner, system)},
	} {
		listener, err := listenForHost(service.port)
		if err != nil {
			return err
		}
		// Streams may be silent for hours and the only peer is the host, so nothing times out.
		serving := &http.Server{Handler: service.handler, ConnState: server.ProbeDuringCalls(time.Minute)}
		go func() { failed <- serving.Serve(listener) }()
	}
	return <-failed
}

func counted(handler http.Handler, underWay *atomic.Int64) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		underWay.Add(1)
		defer underWay.Add(-1)
		handler.ServeHTTP(w, r)
	})
}

func protectAgent() {
	// The kernel spares PID 1 only the signals that it has no handler for, and Go handles them all.
	// They are caught and not ignored, since children would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGABRT, syscall.SIGTERM)
	// A fork holds a Go processor until the child has run, which in a crowded guest takes a while.
	runtime.GOMAXPROCS(max(2, runtime.NumCPU()))
}

const commandsDir = "/usr/local/sbin/"

// addPowerCommands gives the guest reboot, poweroff and halt. An image's own would ask an init system, which most guests lack.
// A guest boots without them, as on a full disk.
func addPowerCommands(own *control.OwnFiles) {
	if _, err := os.Stat(commandsDir); err != nil {
		return
	}
	for name, sysrq := range map[string]string{"reboot": "b", "poweroff": "o", "halt": "o"} {
		script := "#!/bin/sh\n[ ! -d /run/systemd/system ] || exec systemctl " + name + "\nsync && echo " + sysrq + " >/proc/sysrq-trigger && exec sleep 60\n"
		if was, err := os.ReadFile(commandsDir + name); errors.Is(err, os.ErrNotExist) || string(was) == script {
			_ = own.Replace(commandsDir+name, 0o755, script)
		}
	}
}
