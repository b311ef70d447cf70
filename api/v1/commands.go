package v1

import (
	"cmp"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

type commandAPI struct {
	guests    guests
	snapshots *snapshots.Service
}

func (a commandAPI) start(c call, request model.CommandRequest) error {
	return a.guests.reach(c, func(ref tracker.Ref) error {
		command, err := commandOf(request)
		if err != nil {
			return err
		}
		var checkpoint snapshots.Snapshot
		if request.Checkpoint {
			if checkpoint, err = a.snapshots.Checkpoint(c.Context(), c.caller, c.id()); err != nil {
				return err
			}
		}
		process, err := a.guests.traffic.EnvdWithin(ref, command.Timeout).Start(c.Context(), command)
		if err != nil {
			return err
		}
		defer process.Close()
		if request.Background {
			rest.WriteJSON(c.w, http.StatusCreated, model.Command{PID: process.PID, Command: request.Command, Cwd: request.Cwd, Checkpoint: checkpoint.ID})
		} else {
			a.follow(c, process, checkpoint.ID)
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

// reach runs use on the running command that the path names.
func (a commandAPI) reach(c call, use func(guest *envd.Client, pid int) error) error {
	pid, err := c.pathNumber("pid")
	if err != nil {
		return err
	}
	return a.guests.reach(c, func(ref tracker.Ref) error {
		if err := inRange("pid", pid, 1, math.MaxInt32); err != nil {
			return err
		}
		return use(a.guests.traffic.Envd(ref), pid)
	})
}

func (a commandAPI) attach(c call) error {
	return a.reach(c, func(guest *envd.Client, pid int) error {
		process, err := guest.Attach(c.Context(), pid)
		if err != nil {
			return err
		}
		defer process.Close()
		a.follow(c, process, "")
		return nil
	})
}

// follow relays one event at a time, so a slow caller slows the command and nothing piles up here.
func (a commandAPI) follow(c call, process *envd.Process, checkpoint string) {
	events := startEvents(c.w, model.CommandEvent{Type: model.EventStart, PID: process.PID, Checkpoint: checkpoint})
	defer events.close()
	for {
		event, err := process.Next()
		if err != nil {
			events.send(model.CommandEvent{Type: model.EventError, Error: c.errorOf(a.guests.diagnose(c, err))})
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

func (a commandAPI) list(c call) error {
	return a.guests.reach(c, func(ref tracker.Ref) error {
		processes, err := a.guests.traffic.Envd(ref).Processes(c.Context())
		return c.reply(model.CommandList{Commands: rest.Map(processes, func(p envd.ProcessInfo) model.Command {
			return model.Command{PID: p.PID, Command: append([]string{p.Program}, p.Args...), Cwd: p.Dir}
		})}, err)
	})
}

func (a commandAPI) sendInput(c call) error {
	return a.reach(c, func(guest *envd.Client, pid int) error {
		input, err := upload(c.Request)
		if err != nil {
			return err
		}
		// Each read is sent at once, so that one long request can carry keystrokes.
		send := func(data []byte) (int, error) { return len(data), guest.SendInput(c.Context(), pid, data) }
		_, err = io.Copy(writerFunc(send), input)
		return c.reply(nil, err)
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (a commandAPI) closeInput(c call) error {
	return a.reach(c, func(guest *envd.Client, pid int) error { return c.reply(nil, guest.CloseStdin(c.Context(), pid)) })
}

func (a commandAPI) resize(c call, request model.Terminal) error {
	return a.reach(c, func(guest *envd.Client, pid int) error {
		size, err := sizeOf(request)
		if err != nil {
			return err
		}
		return c.reply(nil, guest.Resize(c.Context(), pid, size))
	})
}

func (a commandAPI) signal(c call, request model.SignalRequest) error {
	return a.reach(c, func(guest *envd.Client, pid int) error {
		signal, err := signalNumber(request.Signal)
		if err != nil {
			return err
		}
		return c.reply(nil, guest.Signal(c.Context(), pid, signal))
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
