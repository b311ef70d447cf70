package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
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
	outputChunk = 64 << 10 // what a pipe holds
	// A follower may be this many chunks behind before the command has to wait for it.
	followerBacklog = 4
	// A terminal holds far less, so more than this after the exit comes from background children.
	maxChunksAfterExit = 64
	endOfFileKey       = 0x04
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

func (c *command) publish(output func([]byte) *processpb.Output, data []byte) {
	c.mu.Lock()
	followers := c.followers
	c.mu.Unlock()
	if len(followers) == 0 || len(data) == 0 {
		return
	}
	event := &processpb.Event{Kind: &processpb.Event_Data{Data: output(bytes.Clone(data))}}
	for _, f := range followers {
		select {
		case f.events <- event:
		case <-f.left:
		}
	}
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
	notice, newline := asStderr, "\n"
	if c.Terminal != nil {
		notice, newline = asTerminal, "\r\n"
		c.pumpTerminal()
	} else {
		var stderr sync.WaitGroup
		stderr.Go(func() { c.pump(c.Stderr, asStderr) })
		c.pump(c.Stdout, asStdout)
		stderr.Wait()
	}
	exit := c.Wait()
	if exit.OOM {
		c.publish(notice, []byte(proc.OOMMessage+newline)) // the SDKs' exceptions show only output
	}
	c.Close()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.end = endEvent(exit, c.timedOut.Load())
	for _, f := range c.followers {
		close(f.events)
	}
	c.followers = nil
}

var outputBuffers = sync.Pool{New: func() any { return new([outputChunk]byte) }}

func (c *command) pump(from *os.File, output func([]byte) *processpb.Output) {
	buffer := outputBuffers.Get().(*[outputChunk]byte)
	defer outputBuffers.Put(buffer)
	for {
		n, err := from.Read(buffer[:])
		c.publish(output, buffer[:n])
		if err != nil {
			return
		}
	}
}

// pumpTerminal stops at the command's exit even if background children still have the terminal
// open, as logging out does.
func (c *command) pumpTerminal() {
	go func() {
		<-c.Done()
		_ = c.Terminal.SetReadDeadline(time.Unix(1, 0)) // it fails if the terminal is closed already
	}()
	c.pump(c.Terminal, asTerminal)
	buffer := make([]byte, 4096)
	for range maxChunksAfterExit {
		n := c.ReadTerminalNow(buffer)
		if n == 0 {
			return
		}
		c.publish(asTerminal, buffer[:n])
	}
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

// running is true while the command, or a child that holds its output open, can still be killed.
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
