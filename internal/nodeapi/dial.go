package nodeapi

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	dialTimeout = 10 * time.Second
	// probeAfter is how long a write may go unanswered before the link looks whether the node is still there.
	probeAfter = 5 * time.Second
)

var dialer = net.Dialer{Timeout: dialTimeout, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 3 * time.Second, Count: 4}}

func (l *Link) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	raw, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(watch(raw, probeAfter, func() bool { return l.silent(address) }), l.identity.clientConfig())
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// silent reports whether the node's machine answers nothing at all, not even with a refusal.
func (l *Link) silent(address string) bool {
	_, err, _ := l.probes.Do(address, func() (any, error) {
		raw, err := dialer.Dial("tcp", address)
		if err != nil {
			return nil, err
		}
		conn := tls.Client(raw, l.identity.clientConfig())
		_ = conn.SetDeadline(time.Now().Add(probeAfter))
		_ = conn.Handshake() // or the node logs a failure
		_ = conn.Close()
		return nil, nil
	})
	failure, failed := errors.AsType[net.Error](err)
	return failed && (failure.Timeout() || errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.EHOSTDOWN) || errors.Is(err, syscall.ENETUNREACH))
}

// watchedConn ends itself if its peer is cut off after a write. TCP's keepalive watches only a connection with nothing
// in flight, and would leave this one to a quarter of an hour of retries. A plain timeout would also end slow calls and stalled streams.
type watchedConn struct {
	net.Conn
	patience   time.Duration
	timer      *time.Timer
	unanswered atomic.Bool
}

func watch(conn net.Conn, patience time.Duration, silent func() bool) *watchedConn {
	w := &watchedConn{Conn: conn, patience: patience}
	w.timer = time.AfterFunc(patience, func() {
		if w.unanswered.Swap(false) && silent() {
			_ = conn.Close()
		}
	})
	return w
}

func (w *watchedConn) Write(p []byte) (int, error) {
	if !w.unanswered.Swap(true) {
		w.timer.Reset(w.patience)
	}
	return w.Conn.Write(p)
}

func (w *watchedConn) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	w.unanswered.Store(false)
	return n, err
}

func (w *watchedConn) Close() error {
	w.timer.Stop()
	return w.Conn.Close()
}
