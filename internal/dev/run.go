//go:build linux

package dev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Run starts a stack, and stops it when the command ends or a signal arrives. It returns the status to exit with.
// It takes over the process: it handles the signals that end one, and changes the environment.
func Run(ctx context.Context, options Options) (status int, err error) {
	if os.Geteuid() != 0 {
		return 0, errNeedsRoot
	}
	// From here to the end no signal ends the process, so that nothing is left half removed.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	// The client libraries would read the user's settings for Nomad and Vault.
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); hasAnyPrefix(name, "NOMAD_", "VAULT_") {
			if err := os.Unsetenv(name); err != nil {
				return 0, err
			}
		}
	}

	s := &stack{Options: options}
	defer func() { err = errors.Join(err, s.stop(context.WithoutCancel(ctx))) }()
	interrupt, err := untilSignal(ctx, signals, s.start)
	switch {
	case interrupt != nil && len(s.Command) > 0:
		return signalStatus(interrupt.(syscall.Signal)), nil
	case interrupt != nil || err != nil:
		return 0, err
	case len(s.Command) > 0:
		return runCommand(s.command(), signals)
	}
	s.welcome()
	_ = wait.Until(ctx, signals)
	s.say("stopping")
	return 0, nil
}

// untilSignal runs work, and cancels it if a signal arrives. The error that this causes is dropped.
func untilSignal(ctx context.Context, signals <-chan os.Signal, work func(context.Context) error) (os.Signal, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error)
	go func() { done <- work(ctx) }()
	select {
	case err := <-done:
		return nil, err
	case interrupt := <-signals:
		cancel()
		<-done
		return interrupt, nil
	}
}

func (s *stack) command() *exec.Cmd {
	cmd := exec.Command(s.Command[0], s.Command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = s.Stdin, s.Stdout, s.Stderr
	cmd.Env = os.Environ()
	for name, value := range s.vars() {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}

func (s *stack) welcome() {
	env := "yurt env"
	if s.dir.real != canonical(DefaultDataDir) {
		env += " --data-dir " + ShellQuote(s.dir.real)
	}
	var apis []string
	for index := range max(s.APIs, 1) {
		apis = append(apis, s.replicaAddr(index))
	}
	fmt.Fprintf(s.Stderr, `
  API    %s
  Nomad  %s
  Vault  %s
  Logs   %s/logs

In another terminal:

  eval "$(%s)"
  yurt run -- uname -a

Ctrl-C pauses the sandboxes and stops everything. The next start has them, with the secrets, jobs and API key.
`, strings.Join(apis, "  "), s.nomadAddr(), s.vault.addr(), s.dir.real, env)
}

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
