package server

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
	"github.com/yurt-sandbox/yurt/internal/guest/envd/processpb"
)

const (
	// exitRetention is how long a client that comes late can still learn how a command ended.
	exitRetention = 30 * time.Second
	maxSignal     = 64
)

type eventStream = connect.ServerStream[processpb.EventResponse]

// commands is the Process service.
type commands struct {
	runner *proc.Runner

	mu  sync.Mutex
	all []*command // oldest first
}

func (s *commands) Start(ctx context.Context, request *processpb.StartRequest, stream *eventStream) error {
	config := request.GetProcess()
	spec := proc.Spec{
		Command: config.GetCmd(), Args: config.GetArgs(), Env: config.GetEnvs(), Dir: config.GetCwd(),
		User: userName(ctx), Stdin: request.Stdin == nil || request.GetStdin(),
	}
	if request.GetPty() != nil {
		spec.Terminal = new(sizeOf(request.GetPty()))
	}
	process, err := s.runner.Start(spec)
	if err != nil {
		return classify(err)
	}
	c := &command{Process: process, request: request, inputTurn: make(chan struct{}, 1)}
	events := c.follow(ctx)
	s.mu.Lock()
	s.all = append(s.all, c)
	s.mu.Unlock()
	go s.supervise(c, killTimers(ctx, c))
	return send(ctx, c, events, stream)
}

// killTimers enforces both kinds of timeout, whether or not anybody still follows the command.
func killTimers(ctx context.Context, c *command) (timers []*time.Timer) {
	kill := func() {
		if c.Exited() { // it only waits for a slow follower, and the children that it has left live on
			return
		}
		c.timedOut.Store(true)
		if err := c.Kill(); err != nil {
			slog.Error("killing a command at its timeout", "pid", c.PID, "error", err)
		}
	}
	if deadline, ok := ctx.Deadline(); ok {
		timers = append(timers, time.AfterFunc(time.Until(deadline), kill))
	}
	if ms := c.request.GetTimeoutMs(); ms > 0 && ms < math.MaxInt64/uint64(time.Millisecond) {
		timers = append(timers, time.AfterFunc(time.Duration(ms)*time.Millisecond, kill))
	}
	return timers
}

func (s *commands) supervise(c *command, timers []*time.Timer) {
	c.run()
	for _, timer := range timers {
		timer.Stop()
	}
	time.AfterFunc(exitRetention, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.all = slices.DeleteFunc(s.all, func(other *command) bool { return other == c })
	})
}

func (s *commands) Connect(ctx context.Context, request *processpb.Target, stream *eventStream) error {
	c, err := s.find(request.GetProcess(), func(*command) bool { return true })
	if err != nil {
		return err
	}
	return send(ctx, c, c.follow(ctx), stream)
}

// send streams a command's start, output and end.
func send(ctx context.Context, c *command, events <-chan *processpb.Event, stream *eventStream) error {
	emit := func(event *processpb.Event) error { return stream.Send(&processpb.EventResponse{Event: event}) }
	if err := emit(&processpb.Event{Kind: &processpb.Event_Start{Start: &processpb.Started{Pid: uint32(c.PID)}}}); err != nil {
		return err
	}
	keepalive := &processpb.Event{Kind: &processpb.Event_Keepalive{Keepalive: &processpb.Empty{}}}
	if err := relay(ctx, events, keepalive, emit); err != nil {
		return err
	}
	// The kill at the deadline can beat the context's own timer, and must not look like an exit.
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return emit(&processpb.Event{Kind: &processpb.Event_End{End: c.ended()}})
}

func (s *commands) snapshot() []*command {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.all)
}

// find returns the newest match, since pids and tags are used again.
func (s *commands) find(selector *processpb.Selector, eligible func(*command) bool) (*command, error) {
	if selector.GetBy() == nil {
		return nil, invalid("name the process by its pid or its tag")
	}
	tag, byTag := selector.GetBy().(*processpb.Selector_Tag)
	for _, c := range slices.Backward(s.snapshot()) {
		matches := c.PID == int(selector.GetPid()) || (byTag && c.request.Tag != nil && c.request.GetTag() == tag.Tag)
		if matches && eligible(c) {
			return c, nil
		}
	}
	if byTag {
		return nil, refuse(connect.CodeNotFound, "process with tag %q not found", tag.Tag)
	}
	return nil, refuse(connect.CodeNotFound, "process with pid %d not found", selector.GetPid())
}

func (s *commands) control(selector *processpb.Selector, act func(*command) error) (*processpb.Empty, error) {
	c, err := s.find(selector, (*command).running)
	if err != nil {
		return nil, err
	}
	switch err := act(c); {
	case err == nil:
		return &processpb.Empty{}, nil
	case errors.Is(err, os.ErrProcessDone):
		return nil, refuse(connect.CodeNotFound, "process with pid %d has exited", c.PID)
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return nil, err
	default:
		return nil, classify(err)
	}
}

func (s *commands) List(context.Context, *processpb.Empty) (*processpb.ListResponse, error) {
	reply := &processpb.ListResponse{}
	for _, c := range s.snapshot() {
		if c.running() {
			reply.Processes = append(reply.Processes, &processpb.ListResponse_Item{Pid: uint32(c.PID), Tag: c.request.Tag, Config: c.request.GetProcess()})
		}
	}
	return reply, nil
}

func (s *commands) SendInput(ctx context.Context, request *processpb.SendInputRequest) (*processpb.Empty, error) {
	data := request.GetInput().GetStdin()
	if data == nil {
		data = request.GetInput().GetPty()
	}
	return s.control(request.GetProcess(), func(c *command) error { return c.write(ctx, data) })
}

func (s *commands) StreamInput(ctx context.Context, stream *connect.ClientStream[processpb.StreamInputRequest]) (*processpb.Empty, error) {
	var target *processpb.Selector
	for stream.Receive() {
		if start := stream.Msg().GetStart(); start != nil {
			target = start.GetProcess()
			if _, err := s.find(target, (*command).running); err != nil {
				return nil, err
			}
		}
		if data := stream.Msg().GetData(); data != nil {
			if _, err := s.SendInput(ctx, &processpb.SendInputRequest{Process: target, Input: data.GetInput()}); err != nil {
				return nil, err
			}
		}
	}
	return &processpb.Empty{}, stream.Err()
}

func (s *commands) CloseStdin(ctx context.Context, request *processpb.Target) (*processpb.Empty, error) {
	return s.control(request.GetProcess(), func(c *command) error { return c.closeInput(ctx) })
}

func (s *commands) SendSignal(ctx context.Context, request *processpb.SendSignalRequest) (*processpb.Empty, error) {
	signal := syscall.Signal(request.GetSignal())
	if signal < 1 || signal > maxSignal {
		return nil, invalid("%d is not a signal; Linux has 1 to %d", int(signal), maxSignal)
	}
	return s.control(request.GetProcess(), func(c *command) error { return c.signal(ctx, signal) })
}

func (s *commands) Update(_ context.Context, request *processpb.UpdateRequest) (*processpb.Empty, error) {
	return s.control(request.GetProcess(), func(c *command) error {
		if request.GetPty() == nil {
			return nil
		}
		return c.Resize(sizeOf(request.GetPty()))
	})
}

func sizeOf(terminal *processpb.Terminal) proc.Size {
	return proc.Size{Cols: int(terminal.GetSize().GetCols()), Rows: int(terminal.GetSize().GetRows())}
}
