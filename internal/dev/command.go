//go:build linux

package dev

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// runCommand runs the user's command to its end, and returns its status as a shell would.
// It passes signals on, since only the command knows whether Ctrl-C means that it is done.
func runCommand(cmd *exec.Cmd, signals <-chan os.Signal) (int, error) {
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	exited := make(chan error)
	go func() { exited <- cmd.Wait() }()
	var force <-chan time.Time
	for {
		select {
		case signal := <-signals:
			if signal != syscall.SIGINT || !inForeground() {
				_ = cmd.Process.Signal(signal)
			}
			if signal != syscall.SIGINT && force == nil {
				force = time.After(stopGrace)
			}
		case <-force:
			_ = cmd.Process.Kill()
		case err := <-exited:
			exit, ok := errors.AsType[*exec.ExitError](err)
			if !ok {
				return 0, err
			}
			if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
				return signalStatus(status.Signal()), nil
			}
			return exit.ExitCode(), nil
		}
	}
}

func signalStatus(signal syscall.Signal) int { return 128 + int(signal) }

// inForeground tells whether a terminal sends its Ctrl-C to this process group, and so to the command too.
func inForeground() bool {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	group, err := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	return err == nil && group != 0 && group == unix.Getpgrp()
}
