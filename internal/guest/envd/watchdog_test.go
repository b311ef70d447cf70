package envd_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"

	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/guest/envd/processpb"
)

const limit = time.Minute

// script plays a guest's side of one command.
type script func(ctx context.Context, send func(*processpb.Event) bool)

type scripted struct {
	processpb.UnimplementedProcessHandler
	play script
}

func (s scripted) Start(ctx context.Context, _ *processpb.StartRequest, stream *connect.ServerStream[processpb.EventResponse]) error {
	s.play(ctx, func(event *processpb.Event) bool { return stream.Send(&processpb.EventResponse{Event: event}) == nil })
	return nil
}

// pipes is a listener in memory, on which synctest's clock can run.
type pipes chan net.Conn

func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }
func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

// run starts a command with the limit in a guest that takes resuming to be reached.
func run(t *testing.T, resuming time.Duration, play script, stdout io.Writer) (envd.Exit, error) {
	mux, listener := http.NewServeMux(), make(pipes)
	mux.Handle(processpb.NewProcessHandler(scripted{play: play}, connect.WithCompression("gzip", nil, nil)))
	server := &http.Server{Handler: mux}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	defer serving.Wait()
	defer server.Close()
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		time.Sleep(resuming)
		host, guest := net.Pipe()
		listener <- guest
		return host, nil
	}}
	ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
	defer cancel()
	process, err := envd.NewClient(&http.Client{Transport: transport}, "http://guest").Start(ctx, envd.Command{Program: "x", Timeout: limit})
	if err != nil {
		return envd.Exit{}, err
	}
	return process.Wait(stdout, io.Discard)
}

var (
	started   = &processpb.Event{Kind: &processpb.Event_Start{Start: &processpb.Started{Pid: 1}}}
	keepalive = &processpb.Event{Kind: &processpb.Event_Keepalive{Keepalive: &processpb.Empty{}}}
	killed    = &processpb.Event{Kind: &processpb.Event_End{End: &processpb.Ended{Signal: 9, TimedOut: true}}}
	output    = &processpb.Event{Kind: &processpb.Event_Data{Data: &processpb.Output{Stream: &processpb.Output_Stdout{Stdout: make([]byte, 64<<10)}}}}
)

func TestTimeoutHoldsWhateverTheGuestDoes(t *testing.T) {
	for name, play := range map[string]script{
		"hangs before the start": func(ctx context.Context, _ func(*processpb.Event) bool) { <-ctx.Done() },
		"hangs after the start": func(ctx context.Context, send func(*processpb.Event) bool) {
			send(started)
			<-ctx.Done()
		},
		"only keeps the stream alive": func(ctx context.Context, send func(*processpb.Event) bool) {
			for send(started); send(keepalive); {
				select {
				case <-time.After(time.Second):
				case <-ctx.Done():
				}
			}
		},
		"floods": func(_ context.Context, send func(*processpb.Event) bool) {
			send(started)
			time.Sleep(limit)
			for range 2000 {
				send(output)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				_, err := run(t, 0, play, io.Discard)
				if took := time.Since(began); !errors.Is(err, envd.ErrOverdue) || took < limit || took > limit+envd.Grace {
					t.Errorf("after %s: %v", took, err)
				}
			})
		})
	}
}

type slowWriter struct{ writes int }

func (w *slowWriter) Write(data []byte) (int, error) {
	time.Sleep(limit)
	w.writes++
	return len(data), nil
}

func TestSlowResumeAndSlowReaderLoseNothingToTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reader slowWriter
		exit, err := run(t, 2*limit, func(ctx context.Context, send func(*processpb.Event) bool) {
			for _, event := range []*processpb.Event{started, output, output, output, killed} {
				send(event)
			}
			<-ctx.Done() // a stream that is never closed must not hold the exit back
		}, &reader)
		if err != nil || !exit.TimedOut || reader.writes != 3 {
			t.Errorf("got %+v, %v after %d writes", exit, err, reader.writes)
		}
	})
}
