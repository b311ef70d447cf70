package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"
)

const (
	dialTimeout      = 10 * time.Second
	maxProxyResponse = 16 << 10
)

// proxyError is a failure of the upstream proxy, in words that a guest may see.
type proxyError struct {
	message string
	cause   error
}

func (e *proxyError) Error() string { return e.message }
func (e *proxyError) Unwrap() error { return e.cause }

// dial connects to an address that has been checked. The upstream proxy is given that address
// and not the name, since it might resolve the name to another.
func (n *Node) dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	var dialer net.Dialer
	if n.proxy == nil || classify(to.Addr()) != public || isOwn(to.Addr()) {
		return dialer.DialContext(ctx, "tcp", to.String())
	}

	dial := dialer.DialContext
	if n.proxy.Scheme == "https" {
		dial = (&tls.Dialer{Config: &tls.Config{RootCAs: n.roots}}).DialContext
	}
	conn, err := dial(ctx, "tcp", n.proxy.Host)
	if err != nil {
		return nil, &proxyError{"the node's upstream proxy cannot be reached", err}
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	if err := n.openTunnel(conn, to); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func (n *Node) openTunnel(conn net.Conn, to netip.AddrPort) error {
	request := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", to)
	if user := n.proxy.User; user != nil {
		password, _ := user.Password()
		request += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)) + "\r\n"
	}
	_, writeErr := io.WriteString(conn, request+"\r\n")
	head, readErr := readHead(conn)
	response, err := http.ReadResponse(bufio.NewReader(strings.NewReader(head)), nil)
	if err := errors.Join(writeErr, readErr, err); err != nil {
		return &proxyError{"the node's upstream proxy gave no answer to CONNECT", err}
	}
	if response.StatusCode/100 != 2 {
		return &proxyError{message: fmt.Sprintf("the node's upstream proxy answered CONNECT with status %d", response.StatusCode)}
	}
	return nil
}

// readHead reads a byte at a time, since the server's greeting may follow the proxy's headers at once.
func readHead(conn net.Conn) (string, error) {
	var head strings.Builder
	for !strings.HasSuffix(head.String(), "\n\r\n") && !strings.HasSuffix(head.String(), "\n\n") {
		if head.Len() >= maxProxyResponse {
			return "", errors.New("the headers are too long")
		}
		var b [1]byte
		if _, err := io.ReadFull(conn, b[:]); err != nil {
			return "", err
		}
		head.WriteByte(b[0])
	}
	return head.String(), nil
}
