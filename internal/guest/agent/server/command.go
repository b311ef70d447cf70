package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
	"github.com/yurt-sandbox/yurt/internal/guest/envd/processpb"
)

const (
	// A follower may be this many chunks behind before the command has to wait for it.
	followerBacklog = 4
	// linger is for a child that passes on the command's own output, as in `exec > >(tee log)`, and ends just after it.
	linger       = 250 * time.Millisecond
	endOfFileKey = 0x04
)

// command hands a process's output to those who follow it. With no follower the output is dropped,
// and with a slow one the process waits, so nothing piles up either way.
type command struct {
	*proc.Process
	request          *processpb.StartRequest
	killed, timedOut atomic.Bool
	inputTurn        chan struct{} // held for a whole write, so that inputs do not interleave

	mu        sync.Mutex
	followers []*follower
	end       *processpb.Ended
}

type follower struct {
	events chan *processpb.Event // closed after the last output
	left   <-chan struct{}
}

// follow returns the output from now until the command ends or ctx does.
func (c *command) follow(ctx context.Context) <-chan *processpb.Event {
	f := &follower{events: make(chan *processpb.Event, followerBacklog), left: ctx.Done()}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.end != nil {
		close(f.events)
		return f.events
	}
	c.followers = append(c.followers, f)
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		// A copy, since publish may be ranging over the old slice.
		c.followers = slices.DeleteFunc(slices.Clone(c.followers), func(other *follower) bool { return other == f })
	})
	return f.events
}

// publisher hands what is written to it to a command's followers, as one of its streams.
type publisher struct {
	*command
	output func([]byte) *processpb.Output
}

func (p publisher) Write(data []byte) (int, error) {
	p.mu.Lock()
	followers := p.followers
	p.mu.Unlock()
	if len(followers) == 0 {
		return len(data), nil
	}
	event := &processpb.Event{Kind: &processpb.Event_Data{Data: p.output(bytes.Clone(data))}}
	for _, f := range followers {
		select {
		case f.events <- event:
		case <-f.left:
		}
	}
	return len(data), nil
}

func asStdout(data []byte) *processpb.Output {
	return &processpb.Output{Stream: &processpb.Output_Stdout{Stdout: data}}
}

func asStderr(data []byte) *processpb.Output {
	return &processpb.Output{Stream: &processpb.Output_Stderr{Stderr: data}}
}

func asTerminal(data []byte) *processpb.Output {
	return &processpb.Output{Stream: &processpb.Output_Pty{Pty: data}}
}

// run publishes the output, and returns when the command has ended.
func (c *command) run() {
	stdout, stderr, newline := publisher{c, asStdout}, publisher{c, asStderr}, "\n"
	if c.Terminal != nil {
		stdout.output, stderr.output, newline = asTerminal, asTerminal, "\r\n"
	}
	c.CopyOutput(stdout, stderr, linger)
	exit := c.Wait()
	if exit.OOM {
		_, _ = stderr.Write([]byte(proc.OOMMessage + newline)) // the SDKs' exceptions show only output
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.end = endEvent(exit, c.timedOut.Load())
	for _, f := range c.followers {
		close(f.events)
	}
	c.followers = nil
}

func endEvent(exit guest.Exit, timedOut bool) *processpb.Ended {
	end := &processpb.Ended{
		ExitCode: int32(exit.Code), Exited: true, Status: fmt.Sprintf("exit status %d", exit.Code),
		OutOfMemory: exit.OOM, TimedOut: timedOut,
	}
	if exit.Signal != 0 {
		end.ExitCode, end.Exited, end.Signal = -1, false, uint32(exit.Signal)
		end.Status = "signal: " + syscall.Signal(exit.Signal).String()
	}
	switch {
	case exit.OOM:
		end.Error = new(end.Status + ": out of memory")
	case exit.Code != 0:
		end.Error = &end.Status
	}
	return end
}

// ended returns how the command ended, or nil.
func (c *command) ended() *processpb.Ended {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.end
}

// running is true while the command can still be killed. Until its output is delivered, that goes for its children too.
func (c *command) running() bool { return !c.killed.Load() && c.ended() == nil && c.Alive() }

// write sends input, and waits while the command does not take it.
func (c *command) write(ctx context.Context, data []byte) error {
	to := cmp.Or(c.Terminal, c.Stdin)
	if to == nil {
		return refuse(connect.CodeFailedPrecondition, "process %d takes no input; start it with stdin turned on", c.PID)
	}
	select {
	case c.inputTurn <- struct{}{}:
		defer func() { <-c.inputTurn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		_ = to.SetWriteDeadline(time.Unix(1, 0)) // a closed file interrupts the write by itself
	})
	_, err := to.Write(data)
	if !stop() {
		<-interrupted
		return errors.Join(ctx.Err(), to.SetWriteDeadline(time.Time{}))
	}
	if err != nil {
		return refuse(connect.CodeFailedPrecondition, "the standard input of process %d is closed", c.PID)
	}
	return nil
}

func (c *command) closeInput(ctx context.Context) error {
	if c.Terminal != nil {
		return c.write(ctx, []byte{endOfFileKey})
	}
	_ = c.Stdin.Close() // input that is absent or closed has ended already
	return nil
}

func (c *command) signal(ctx context.Context, signal syscall.Signal) error {
	switch signal {
	case syscall.SIGKILL:
		if err := c.Kill(); err != nil {
			return err
		}
		c.killed.Store(true)
		select { // so that the caller's next command does not find it
		case <-c.Done():
		case <-ctx.Done():
		}
		return nil
	case syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM:
		return c.SignalGroup(signal) // a shell would not pass these on
	default:
		return c.Signal(signal)
	}
}
