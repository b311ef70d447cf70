package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/plugin"
)

const hangUpTimeout = 30 * time.Second

func (d *Driver) Exec(ctx context.Context, taskID string, command plugin.Command) (plugin.Exit, error) {
	s, err := d.sandbox(taskID)
	if err != nil {
		return plugin.Exit{}, err
	}
	guest, err := s.Ports.Envd()
	if err != nil {
		return plugin.Exit{}, err
	}
	if len(command.Argv) == 0 {
		return plugin.Exit{}, errors.New("exec needs a command")
	}
	ctx, cancel := s.Within(ctx)
	defer cancel()
	// A template block's script expects to find the file that was just rendered.
	s.Task.RefreshLocal(ctx)

	start := envd.Command{Program: command.Argv[0], Args: command.Argv[1:], User: s.Spec().User, Stdin: !command.Terminal}
	if command.Terminal {
		start.Terminal = firstSize(command.Resize)
	}
	process, err := guest.Start(ctx, start)
	switch {
	case errors.Is(err, envd.ErrNoProgram):
		return refuse(command, "command not found", 127)
	case errors.Is(err, envd.ErrNotExecutable):
		return refuse(command, "not executable", 126)
	case err != nil:
		return plugin.Exit{}, err
	}
	go feedInput(ctx, guest, process.PID, command.Stdin)
	go followSize(ctx, guest, process.PID, command.Resize)
	exit, err := process.Wait(command.Stdout, command.Stderr)
	if err != nil {
		// Nomad cannot attach again, so a command whose caller has gone would linger unseen.
		ctx, cancel := s.Within(context.WithoutCancel(ctx))
		defer cancel()
		defer time.AfterFunc(hangUpTimeout, cancel).Stop()
		_ = guest.Signal(ctx, process.PID, int(syscall.SIGKILL))
	}
	return plugin.Exit{Code: exit.Code, Signal: exit.Signal, OutOfMemory: exit.OOM}, err
}

// refuse answers as a shell does for a program that it cannot start.
func refuse(command plugin.Command, why string, code int) (plugin.Exit, error) {
	_, err := fmt.Fprintf(command.Stderr, "%s: %s\n", command.Argv[0], why)
	return plugin.Exit{Code: code}, err
}

// firstSize waits a moment for the size, which Nomad sends just after the command.
func firstSize(sizes <-chan plugin.Size) *envd.Size {
	select {
	case size := <-sizes:
		if size.Rows > 0 && size.Columns > 0 {
			return &envd.Size{Rows: size.Rows, Cols: size.Columns}
		}
	case <-time.After(200 * time.Millisecond):
	}
	return &envd.Size{Rows: 24, Cols: 80}
}

func feedInput(ctx context.Context, guest *envd.Client, pid int, stdin io.Reader) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := stdin.Read(buffer)
		if n > 0 && guest.SendInput(ctx, pid, buffer[:n]) != nil {
			_, _ = io.Copy(io.Discard, stdin) // the command has closed its input, or ended
			return
		}
		if err != nil {
			_ = guest.CloseStdin(ctx, pid)
			return
		}
	}
}

func followSize(ctx context.Context, guest *envd.Client, pid int, sizes <-chan plugin.Size) {
	for {
		select {
		case size := <-sizes:
			_ = guest.Resize(ctx, pid, envd.Size{Rows: size.Rows, Cols: size.Columns}) // it fails only once the command has ended
		case <-ctx.Done():
			return
		}
	}
}
