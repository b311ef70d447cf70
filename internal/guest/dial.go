package guest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
)

// ErrPortClosed means that nothing in the guest listens on the port.
var ErrPortClosed = errors.New("the port is not open in the guest")

// Dial connects to a port on the guest's localhost, which reaches servers that are bound to it alone.
// The connection has a CloseWrite method. The agent refuses its own ports. ctx bounds only the dialling.
func (c *Client) Dial(ctx context.Context, port int) (net.Conn, error) {
	request, err := newRequest(ctx, RouteDial, DialRequest{Port: port})
	if err != nil {
		return nil, err
	}
	conn, err := c.dial(ctx, ControlPort)
	if err != nil {
		return nil, fmt.Errorf("guest %s: %w", RouteDial, err)
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	early, err := upgrade(conn, request)
	if !stop() {
		err = fmt.Errorf("guest %s: %w", RouteDial, ctx.Err())
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &tunnel{Conn: conn, early: early}, nil
}

// upgrade sends the request and returns the bytes that arrived behind the agent's consent.
func upgrade(conn net.Conn, request *http.Request) ([]byte, error) {
	if err := request.Write(conn); err != nil {
		return nil, fmt.Errorf("guest %s: %w", RouteDial, err)
	}
	reader := bufio.NewReader(io.LimitReader(conn, maxReply))
	response, err := http.ReadResponse(reader, request)
	if err != nil {
		return nil, fmt.Errorf("guest %s: %w", RouteDial, err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusSwitchingProtocols {
		return nil, refusal(RouteDial, response)
	}
	return reader.Peek(reader.Buffered())
}

// tunnel is a connection whose first bytes were already read.
type tunnel struct {
	net.Conn
	early []byte
}

func (t *tunnel) Read(p []byte) (int, error) {
	if len(t.early) == 0 {
		return t.Conn.Read(p)
	}
	n := copy(p, t.early)
	t.early = t.early[n:]
	return n, nil
}

// CloseWrite tells the guest's server that no more bytes will come.
func (t *tunnel) CloseWrite() error {
	if conn, ok := t.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}
