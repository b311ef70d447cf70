package guest

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"github.com/yurt-sandbox/yurt/internal/guest/envd/processpb"
)

const (
	// A booting guest drops what it is sent, and TCP would wait ever longer before it tried again.
	knockTimeout = 250 * time.Millisecond
	knockPause   = 10 * time.Millisecond

	maxRehearsalEvents = 16
)

// WaitReady waits until a booting guest's agent answers. It fails if ended is closed first, as a VM's Done is when it ends.
func (c *Client) WaitReady(ctx context.Context, ended <-chan struct{}) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, knockTimeout)
		conn, err := c.dial(attempt, ControlPort)
		cancel()
		if err == nil {
			_ = conn.Close()
			return c.Ping(ctx)
		}
		select {
		case <-ended:
			return errors.New("the VM ended before its agent answered")
		case <-ctx.Done():
			return fmt.Errorf("the guest's agent did not answer: %w", ctx.Err())
		case <-time.After(knockPause):
		}
	}
}

// Warm does in a booted guest what each clone of its snapshot would otherwise do for itself:
// it loads common programs, and has the agent set up what it sets up at first use.
func (c *Client) Warm(ctx context.Context) error {
	if err := c.Rehearse(ctx); err != nil {
		return err
	}
	return c.call(ctx, RouteWarm, struct{}{}, nil)
}

// Rehearse runs a trivial command through envd, in the encoding of E2B's SDKs and then in yurt's.
// The first after a restore is several times slower than the rest: the host must map the pages
// that it touches and, where the guest is emulated, translate the code.
func (c *Client) Rehearse(ctx context.Context) error {
	transport := &http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx, EnvdPort) },
		MaxResponseHeaderBytes: maxReply,
	}
	defer transport.CloseIdleConnections()
	client := &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	limit := connect.WithReadMaxBytes(maxReply)
	for _, options := range [][]connect.ClientOption{{limit, connect.WithProtoJSON()}, {limit}} {
		if err := echo(ctx, processpb.NewProcessClient(client, "http://guest", options...)); err != nil {
			return fmt.Errorf("running a first command in the guest: %s", printable(err.Error()))
		}
	}
	return nil
}

func echo(ctx context.Context, processes processpb.ProcessClient) error {
	ctx, call := connect.NewClientContext(ctx)
	call.RequestHeader().Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(":"))) // the default user
	stream, err := processes.Start(ctx, &processpb.StartRequest{
		Process: &processpb.Config{Cmd: "/bin/echo", Args: []string{"ready"}},
		Stdin:   new(false),
	})
	if err != nil {
		return err
	}
	defer stream.Close()
	for range maxRehearsalEvents {
		if !stream.Receive() {
			// An image may lack the program. The attempt has still warmed most of the code that starts a command.
			if connect.CodeOf(stream.Err()) == connect.CodeInvalidArgument {
				return nil
			}
			return stream.Err()
		}
	}
	return errors.New("its output does not end")
}
