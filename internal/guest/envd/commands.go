package envd

import (
	"context"
	"io"
	"net/http/httptrace"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/yurt-sandbox/yurt/internal/guest/envd/processpb"
)

// inputChunk is the most input that one call carries.
const inputChunk = 256 << 10

type Command struct {
	Program  string // a path, or a name to find on the command's PATH
	Args     []string
	Env      map[string]string // added to the sandbox's
	Dir      string
	User     string
	Tag      string
	Stdin    bool          // give it a pipe for SendInput, in place of /dev/null
	Terminal *Size         // run it on a terminal, whose output comes as Stdout
	Timeout  time.Duration // kill it after this long, or else give ErrOverdue; zero is never
}

// Size is a terminal's size in characters.
type Size struct{ Cols, Rows int }

// Event is some output or, last of all, the exit.
type Event struct {
	Stdout, Stderr []byte
	Exit           *Exit
}

type Exit struct {
	Code     int  // as a shell reports it: 128 plus the signal, if there was one
	Signal   int  // the Linux number of the signal that ended it, or zero
	OOM      bool // it failed after memory ran out; the agent has said so in its output
	TimedOut bool // Command.Timeout killed it
}

type ProcessInfo struct {
	PID     int
	Tag     string
	Program string
	Args    []string
	Env     map[string]string
	Dir     string
}

// Process follows a command. While it is open the command's output waits for it to be read.
type Process struct {
	PID      int
	stream   *connect.ServerStreamForClient[processpb.EventResponse]
	cancel   func()
	watchdog *watchdog
}

// Start runs a command and follows it. Ending ctx, like Close, leaves the command running.
func (c *Client) Start(ctx context.Context, command Command) (*Process, error) {
	request := &processpb.StartRequest{
		Process:   &processpb.Config{Cmd: command.Program, Args: command.Args, Envs: command.Env, Cwd: optional(command.Dir)},
		Tag:       optional(command.Tag),
		Stdin:     &command.Stdin,
		TimeoutMs: uint64((max(command.Timeout, 0) + time.Millisecond - 1) / time.Millisecond),
	}
	if command.Terminal != nil {
		request.Pty = command.Terminal.message()
	}
	ctx, cancel := hideDeadline(ctx)
	p := &Process{cancel: cancel, watchdog: newWatchdog(command.Timeout, cancel)}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { p.watchdog.connected() }})
	return p.follow(c.processStreams.Start(as(ctx, command.User), request))
}

// Attach follows a command from now on. Its exit can be had for a short while after it ends.
func (c *Client) Attach(ctx context.Context, pid int) (*Process, error) {
	ctx, cancel := context.WithCancel(ctx)
	p := &Process{cancel: cancel}
	return p.follow(c.processStreams.Connect(ctx, &processpb.Target{Process: byPID(pid)}))
}

// hideDeadline returns a context that ends with ctx but has no deadline for Connect to send,
// since to the agent a deadline on Start is an order to kill the command.
func hideDeadline(ctx context.Context) (context.Context, func()) {
	hidden, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, cancel)
	return hidden, func() { stop(); cancel() }
}

func (p *Process) follow(stream *connect.ServerStreamForClient[processpb.EventResponse], err error) (*Process, error) {
	if err != nil {
		p.cancel()
		return nil, p.failure(err)
	}
	p.stream = stream
	first, err := p.receive()
	if err == nil && first.GetStart() == nil {
		err = protocolError("a command's first event was not its start")
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	p.PID = int(first.GetStart().GetPid())
	return p, nil
}

func (p *Process) receive() (event *processpb.Event, _ error) {
	if p.watchdog.overdue() {
		return nil, ErrOverdue
	}
	var received bool
	p.watchdog.await(func() int {
		if received = p.stream.Receive(); received {
			event = p.stream.Msg().GetEvent()
		}
		data := event.GetData()
		return len(data.GetStdout()) + len(data.GetStderr()) + len(data.GetPty())
	})
	if received {
		return event, nil
	}
	if err := p.stream.Err(); err != nil {
		return nil, p.failure(err)
	}
	return nil, protocolError("a command's events stopped before its exit")
}

func (p *Process) failure(err error) error {
	if p.watchdog.overdue() {
		return ErrOverdue
	}
	return rpcError(err)
}

// Next waits for the next event. None follows the one that has an Exit.
func (p *Process) Next() (Event, error) {
	for {
		event, err := p.receive()
		if err != nil {
			return Event{}, err
		}
		if end := event.GetEnd(); end != nil {
			_, _ = p.receive() // reading to the end lets the connection be used again
			return Event{Exit: exitOf(end)}, nil
		}
		switch data := event.GetData().GetStream().(type) {
		case *processpb.Output_Stdout:
			return Event{Stdout: data.Stdout}, nil
		case *processpb.Output_Pty:
			return Event{Stdout: data.Pty}, nil
		case *processpb.Output_Stderr:
			return Event{Stderr: data.Stderr}, nil
		}
	}
}

func exitOf(end *processpb.Ended) *Exit {
	exit := &Exit{Code: int(end.GetExitCode() & 0xff), Signal: int(end.GetSignal() & 0x7f), OOM: end.GetOutOfMemory(), TimedOut: end.GetTimedOut()}
	if exit.Signal != 0 {
		exit.Code = 128 + exit.Signal
	}
	return exit
}

// Wait copies the command's output until it ends, and closes p.
func (p *Process) Wait(stdout, stderr io.Writer) (Exit, error) {
	defer p.Close()
	for {
		event, err := p.Next()
		switch {
		case event.Exit != nil:
			return *event.Exit, nil
		case len(event.Stdout) > 0:
			_, err = stdout.Write(event.Stdout)
		case len(event.Stderr) > 0:
			_, err = stderr.Write(event.Stderr)
		}
		if err != nil {
			return Exit{}, err
		}
	}
}

// Close stops following the command, which runs on.
func (p *Process) Close() {
	p.cancel()
	_ = p.stream.Close() // it can only report the cancellation
}

// SendInput writes to a command's standard input or terminal, and waits while that is full.
func (c *Client) SendInput(ctx context.Context, pid int, data []byte) error {
	for chunk := range slices.Chunk(data, inputChunk) {
		input := &processpb.Input{Stream: &processpb.Input_Stdin{Stdin: chunk}}
		if _, err := c.processes.SendInput(ctx, &processpb.SendInputRequest{Process: byPID(pid), Input: input}); err != nil {
			return rpcError(err)
		}
	}
	return nil
}

// CloseStdin ends a command's input. On a terminal it types the end-of-file character.
func (c *Client) CloseStdin(ctx context.Context, pid int) error {
	_, err := c.processes.CloseStdin(ctx, &processpb.Target{Process: byPID(pid)})
	return rpcError(err)
}

// Signal sends a signal, by its Linux number. SIGKILL reaches all that the command started;
// SIGHUP, SIGINT, SIGQUIT and SIGTERM its process group; any other the command alone.
func (c *Client) Signal(ctx context.Context, pid, signal int) error {
	_, err := c.processes.SendSignal(ctx, &processpb.SendSignalRequest{Process: byPID(pid), Signal: processpb.Signal(signal)})
	return rpcError(err)
}

func (c *Client) Resize(ctx context.Context, pid int, size Size) error {
	_, err := c.processes.Update(ctx, &processpb.UpdateRequest{Process: byPID(pid), Pty: size.message()})
	return rpcError(err)
}

func (c *Client) Processes(ctx context.Context) ([]ProcessInfo, error) {
	reply, err := c.processes.List(ctx, &processpb.Empty{})
	if err != nil {
		return nil, rpcError(err)
	}
	list := make([]ProcessInfo, len(reply.GetProcesses()))
	for i, p := range reply.GetProcesses() {
		config := p.GetConfig()
		list[i] = ProcessInfo{PID: int(p.GetPid()), Tag: p.GetTag(), Program: config.GetCmd(), Args: config.GetArgs(), Env: config.GetEnvs(), Dir: config.GetCwd()}
	}
	return list, nil
}

func (s Size) message() *processpb.Terminal {
	return &processpb.Terminal{Size: &processpb.Terminal_Size{Cols: uint32(s.Cols), Rows: uint32(s.Rows)}}
}

func byPID(pid int) *processpb.Selector {
	return &processpb.Selector{By: &processpb.Selector_Pid{Pid: uint32(pid)}}
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
