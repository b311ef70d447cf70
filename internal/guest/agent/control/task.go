package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/launch"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
)

const (
	// lingerTime is how long the children of a task that has exited may go on writing to its output.
	lingerTime = 2 * time.Second
	maxSignal  = 64
)

// task is the guest's one task. It keeps the output and the exit until the host has them,
// however long the host is away.
type task struct {
	process *proc.Process // nil if it could not start
	output  *output
}

func (s *service) startTask(request guest.Task) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.task != nil {
		return nil
	}
	process, err := s.runner.Start(proc.Spec{Command: request.Command, Args: request.Args, User: request.User, Dir: request.Dir})
	s.task = &task{process: process, output: newOutput()}
	if err == nil {
		go s.task.collect()
		return nil
	}
	// A single write to an empty stream never blocks.
	_, _ = fmt.Fprintf(s.task.output.stderr, "yurt: %v\n", err)
	s.task.output.end(launch.Failure(err))
	return nil
}

func (t *task) collect() {
	t.process.CopyOutput(t.output.stdout, t.output.stderr, lingerTime)
	t.output.end(t.process.Wait())
}

// disownTask lets the task of the sandbox that was forked run on as an ordinary process.
func (s *service) disownTask() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.task != nil {
		s.task.output.abandon()
	}
	s.task = nil
}

func (s *service) currentTask() (*task, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.task == nil {
		return nil, guest.ErrNoTask
	}
	return s.task, nil
}

func (s *service) signalTask(request guest.SignalRequest) error {
	if request.Signal < 1 || request.Signal > maxSignal {
		return fmt.Errorf("%w: signal %d is not between 1 and %d", errInvalid, request.Signal, maxSignal)
	}
	t, err := s.currentTask()
	if err != nil || t.process == nil {
		return err
	}
	signal := syscall.Signal(request.Signal)
	if signal == syscall.SIGKILL {
		return t.process.Kill()
	}
	if err := t.process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

func (s *service) readTask(w http.ResponseWriter, r *http.Request, request guest.ReadRequest) error {
	t, err := s.currentTask()
	if err != nil {
		return err
	}
	chunk, err := t.output.read(r.Context(), request.StdoutOffset, request.StderrOffset)
	if err != nil {
		return err
	}
	header, err := json.Marshal(guest.ReadHeader{StdoutLen: len(chunk.Stdout), StderrLen: len(chunk.Stderr), Exit: chunk.Exit})
	if err != nil {
		return err
	}
	header = append(header, '\n')
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.Itoa(len(header)+len(chunk.Stdout)+len(chunk.Stderr)))
	for _, part := range [][]byte{header, chunk.Stdout, chunk.Stderr} {
		_, _ = w.Write(part) // a host that misses it asks again
	}
	return nil
}
