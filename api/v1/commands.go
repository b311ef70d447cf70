package v1

import (
	"cmp"
	"errors"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

// inGuest runs call against one of the caller's sandboxes. If call returns an error, it must not have replied.
func (s *server) inGuest(w http.ResponseWriter, r *http.Request, id string, call func(*envd.Client) error) {
	s.inSandbox(w, r, id, func(ref tracker.Ref) error { return call(s.plane.Traffic.Envd(ref)) })
}

func (s *server) inSandbox(w http.ResponseWriter, r *http.Request, id string, call func(tracker.Ref) error) {
	ref, err := s.plane.Traffic.Find(r.Context(), caller(r), id)
	if err == nil {
		err = s.diagnose(r, id, call(ref))
	}
	if err != nil {
		fail(w, r, err)
	}
}

// askGuest is inGuest for a call with a JSON reply, or with none.
func (s *server) askGuest(w http.ResponseWriter, r *http.Request, id string, call func(*envd.Client) (any, error)) {
	s.inGuest(w, r, id, func(guest *envd.Client) error {
		value, err := call(guest)
		if err == nil {
			reply(w, r, value, nil)
		}
		return err
	})
}

// diagnose tells a sandbox that has ended or paused from one that does not answer.
func (s *server) diagnose(r *http.Request, id string, err error) error {
	if fault.CodeOf(err) != fault.Unavailable || errors.Is(err, envd.ErrOverdue) {
		return err
	}
	switch sandbox, gone := s.plane.Sandboxes.Get(r.Context(), caller(r), id); {
	case fault.CodeOf(gone) == fault.SandboxNotFound:
		return fault.New(fault.SandboxNotFound, "sandbox %s has ended: it was destroyed, reached its timeout or crashed", id)
	case sandbox.State == sandboxes.Paused:
		return fault.Wrap(err, fault.SandboxPaused, "sandbox %s is paused, which ends its connections but not its commands; resume it with `yurt resume %[1]s`", id)
	}
	return err
}

// tellCommand is askGuest for a call to a running command.
func (s *server) tellCommand(w http.ResponseWriter, r *http.Request, id string, pid int, call func(*envd.Client) error) {
	s.askGuest(w, r, id, func(guest *envd.Client) (any, error) {
		if err := checkPID(pid); err != nil {
			return nil, err
		}
		return nil, call(guest)
	})
}

func checkPID(pid int) error { return inRange("pid", pid, 1, math.MaxInt32) }

func (s *server) StartCommand(w http.ResponseWriter, r *http.Request, id model.ID) {
	var request model.CommandRequest
	if !readJSON(w, r, &request) {
		return
	}
	s.inSandbox(w, r, id, func(ref tracker.Ref) error {
		command, err := commandOf(request)
		if err != nil {
			return err
		}
		var checkpoint snapshots.Snapshot
		if request.Checkpoint {
			if checkpoint, err = s.plane.Snapshots.Checkpoint(r.Context(), caller(r), id); err != nil {
				return err
			}
		}
		process, err := s.plane.Traffic.EnvdWithin(ref, command.Timeout).Start(r.Context(), command)
		if err != nil {
			return err
		}
		defer process.Close()
		if request.Background {
			writeJSON(w, http.StatusCreated, model.Command{PID: process.PID, Command: request.Command, Cwd: request.Cwd, Checkpoint: checkpoint.ID})
		} else {
			s.follow(w, r, id, process, checkpoint.ID)
		}
		return nil
	})
}

func commandOf(request model.CommandRequest) (envd.Command, error) {
	if len(request.Command) == 0 || request.Command[0] == "" {
		return envd.Command{}, fault.New(fault.Invalid, `the field "command" must name a program, as in ["ls", "-l"]`)
	}
	timeout, err := seconds("timeout_seconds", request.TimeoutSeconds, 0)
	if err != nil {
		return envd.Command{}, err
	}
	command := envd.Command{
		Program: request.Command[0],
		Args:    request.Command[1:],
		Env:     request.Env,
		Dir:     request.Cwd,
		User:    request.User,
		Stdin:   request.Stdin,
		Timeout: timeout,
	}
	if request.Terminal == nil {
		return command, nil
	}
	size, err := sizeOf(*request.Terminal)
	command.Terminal = &size
	return command, err
}

func sizeOf(t model.Terminal) (envd.Size, error) {
	return envd.Size{Cols: t.Cols, Rows: t.Rows},
		cmp.Or(inRange("cols", t.Cols, 1, math.MaxUint16), inRange("rows", t.Rows, 1, math.MaxUint16))
}

func (s *server) AttachCommand(w http.ResponseWriter, r *http.Request, id model.ID, pid model.PID) {
	s.inGuest(w, r, id, func(guest *envd.Client) error {
		if err := checkPID(pid); err != nil {
			return err
		}
		process, err := guest.Attach(r.Context(), pid)
		if err != nil {
			return err
		}
		defer process.Close()
		s.follow(w, r, id, process, "")
		return nil
	})
}

// follow relays one event at a time, so a slow caller slows the command and nothing piles up here.
func (s *server) follow(w http.ResponseWriter, r *http.Request, id string, process *envd.Process, checkpoint string) {
	events := startEvents(w, model.CommandEvent{Type: model.EventStart, PID: process.PID, Checkpoint: checkpoint})
	defer events.close()
	for {
		event, err := process.Next()
		if err != nil {
			events.send(model.CommandEvent{Type: model.EventError, Error: errorOf(r, s.diagnose(r, id, err))})
			return
		}
		if !events.send(commandEventOf(event)) || event.Exit != nil {
			return
		}
	}
}

func commandEventOf(event envd.Event) model.CommandEvent {
	switch exit := event.Exit; {
	case exit != nil:
		return model.CommandEvent{
			Type: model.EventExit,
			Exit: &model.Exit{Code: exit.Code, Signal: exit.Signal, OutOfMemory: exit.OOM, TimedOut: exit.TimedOut},
		}
	case len(event.Stderr) > 0:
		return model.CommandEvent{Type: model.EventStderr, Data: event.Stderr}
	default:
		return model.CommandEvent{Type: model.EventStdout, Data: event.Stdout}
	}
}

func (s *server) ListCommands(w http.ResponseWriter, r *http.Request, id model.ID) {
	s.askGuest(w, r, id, func(guest *envd.Client) (any, error) {
		processes, err := guest.Processes(r.Context())
		return model.CommandList{Commands: convert(processes, func(p envd.ProcessInfo) model.Command {
			return model.Command{PID: p.PID, Command: append([]string{p.Program}, p.Args...), Cwd: p.Dir}
		})}, err
	})
}

func (s *server) SendInput(w http.ResponseWriter, r *http.Request, id model.ID, pid model.PID) {
	s.tellCommand(w, r, id, pid, func(guest *envd.Client) error {
		input, err := upload(r)
		if err != nil {
			return err
		}
		// Each read is sent at once, so that one long request can carry keystrokes.
		_, err = io.Copy(writerFunc(func(data []byte) error { return guest.SendInput(r.Context(), pid, data) }), input)
		return err
	})
}

type writerFunc func([]byte) error

func (f writerFunc) Write(data []byte) (int, error) {
	if err := f(data); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (s *server) CloseInput(w http.ResponseWriter, r *http.Request, id model.ID, pid model.PID) {
	s.tellCommand(w, r, id, pid, func(guest *envd.Client) error { return guest.CloseStdin(r.Context(), pid) })
}

func (s *server) ResizeTerminal(w http.ResponseWriter, r *http.Request, id model.ID, pid model.PID) {
	var request model.Terminal
	if !readJSON(w, r, &request) {
		return
	}
	s.tellCommand(w, r, id, pid, func(guest *envd.Client) error {
		size, err := sizeOf(request)
		if err != nil {
			return err
		}
		return guest.Resize(r.Context(), pid, size)
	})
}

func (s *server) SignalCommand(w http.ResponseWriter, r *http.Request, id model.ID, pid model.PID) {
	var request model.SignalRequest
	if !readJSON(w, r, &request) {
		return
	}
	s.tellCommand(w, r, id, pid, func(guest *envd.Client) error {
		signal, err := signalNumber(request.Signal)
		if err != nil {
			return err
		}
		return guest.Signal(r.Context(), pid, signal)
	})
}

// linuxSignals are in the order of their numbers, which are the guest's whatever system the API runs on.
var linuxSignals = strings.Fields(`HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT
	CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`)

const maxSignal = 64

func signalNumber(text string) (int, error) {
	if i := slices.Index(linuxSignals, strings.TrimPrefix(strings.ToUpper(text), "SIG")); i >= 0 {
		return i + 1, nil
	}
	if number, err := strconv.Atoi(text); err == nil && number >= 1 && number <= maxSignal {
		return number, nil
	}
	return 0, fault.New(fault.Invalid, "unknown signal %.50q: give a name such as TERM, or a number from 1 to %d", text, maxSignal)
}
