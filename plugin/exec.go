package plugin

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"

	"github.com/yurt-sandbox/yurt/plugin/internal/wire"
)

// maxScriptOutput bounds each stream of a script, whose output is held in memory.
const maxScriptOutput = 64 << 10

type execStream = grpc.BidiStreamingServer[wire.ExecInput, wire.ExecOutput]

// ExecTask runs script checks and the scripts of template blocks.
func (s *server) ExecTask(ctx context.Context, script *wire.Script) (*wire.ScriptResult, error) {
	if timeout := script.GetTimeout().AsDuration(); timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	result := &wire.ScriptResult{}
	keepHead := func(head *[]byte) writerFunc {
		return func(p []byte) (int, error) {
			*head = append(*head, p[:min(len(p), maxScriptOutput-len(*head))]...)
			return len(p), nil
		}
	}
	exit, err := s.driver.Exec(ctx, script.GetId(), Command{
		Argv: script.GetArgv(), Stdin: bytes.NewReader(nil), Stdout: keepHead(&result.Stdout), Stderr: keepHead(&result.Stderr),
	})
	result.Exit = exit.wire()
	return result, err
}

// ExecTaskStreaming serves `nomad alloc exec`.
func (s *server) ExecTaskStreaming(stream execStream) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	setup := first.GetSetup()
	if setup == nil {
		return errors.New("an exec stream must begin with its set-up")
	}
	stdin, stdinFeed := io.Pipe()
	defer stdin.Close()
	resize := make(chan Size, 1)
	go receiveInput(stream, stdinFeed, resize)

	var sending sync.Mutex
	send := func(output *wire.ExecOutput) error {
		sending.Lock()
		defer sending.Unlock()
		return stream.Send(output)
	}
	exit, err := s.driver.Exec(stream.Context(), setup.GetId(), Command{
		Argv: setup.GetArgv(), Terminal: setup.GetTerminal(), Stdin: stdin, Resize: resize,
		Stdout: writerFunc(func(p []byte) (int, error) { return len(p), send(&wire.ExecOutput{Stdout: &wire.Chunk{Data: p}}) }),
		Stderr: writerFunc(func(p []byte) (int, error) { return len(p), send(&wire.ExecOutput{Stderr: &wire.Chunk{Data: p}}) }),
	})
	if err != nil {
		return err
	}
	return send(&wire.ExecOutput{Exited: true, Exit: exit.wire()})
}

func receiveInput(stream execStream, stdin *io.PipeWriter, resize chan Size) {
	defer stdin.Close()
	for {
		input, err := stream.Recv()
		if err != nil {
			return
		}
		if size := input.GetSize(); size != nil {
			select {
			case <-resize: // only the newest size matters
			default:
			}
			resize <- Size{Rows: int(size.GetRows()), Columns: int(size.GetColumns())}
		}
		if data := input.GetStdin().GetData(); len(data) > 0 {
			_, _ = stdin.Write(data) // a command may stop reading before its input ends
		}
		if input.GetStdin().GetClose() {
			_ = stdin.Close()
		}
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
