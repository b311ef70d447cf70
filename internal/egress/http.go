package egress

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
)

const (
	httpIdle          = 5 * time.Minute
	maxResponseHeader = 256 << 10
	maxStreams        = 100
	// http2Window bounds what is buffered for a peer that does not read.
	http2Window = 512 << 10
	// spareLife is how long the connection that a session began with is trusted to be still open.
	spareLife = 2 * time.Second
)

// quiet swallows net/http's log, whose lines a guest could cause at will and partly choose.
var quiet = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)

// serveHTTP checks each request on conn and sends it on anew, so the server never sees the guest's own framing.
func (s *session) serveHTTP(conn net.Conn, protocol audit.Protocol) {
	s.setDeadline(time.Time{})
	p := &httpProxy{session: s, protocol: protocol}
	p.unserved.Store(protocol == audit.HTTP) // its first bytes have been seen
	p.http1, p.http2 = s.newTransports()
	s.whileAllowed(protocol, s.connectionCheck(), func() {
		s.runServer(conn, p, p.noteState)
		p.http1.CloseIdleConnections()
		p.http2.CloseIdleConnections()
		if p.unserved.Load() {
			s.refuse(protocol, uncheckable("the request is not valid HTTP, or its headers are too large"))
		}
	})
}

// newTransports returns a session's own transports, which reach its checked address whatever a URL says.
// The first speaks HTTP/1, or over TLS whatever the server prefers. The second speaks HTTP/2 in clear, as gRPC does.
func (s *session) newTransports() (usual, clearHTTP2 *http.Transport) {
	var spareUsed atomic.Bool
	usual = &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			if !spareUsed.Swap(true) {
				if time.Since(s.dialed) < spareLife {
					return s.server, nil
				}
				_ = s.server.Close()
			}
			conn, err := s.dial()
			if err != nil {
				return nil, err
			}
			return conn, nil
		},
		TLSClientConfig:        &tls.Config{RootCAs: s.g.node.roots, ServerName: siteOf(s.target)},
		TLSHandshakeTimeout:    handshakeTimeout,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxResponseHeader,
		IdleConnTimeout:        httpIdle,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: http2Window},
	}
	clearHTTP2 = &http.Transport{
		DialContext: usual.DialContext, DisableCompression: true, MaxResponseHeaderBytes: maxResponseHeader,
		IdleConnTimeout: httpIdle, HTTP2: usual.HTTP2, Protocols: new(http.Protocols),
	}
	clearHTTP2.Protocols.SetUnencryptedHTTP2(true)
	return usual, clearHTTP2
}

// runServer serves one connection until it is closed.
func (s *session) runServer(conn net.Conn, handler http.Handler, onState func(net.Conn, http.ConnState)) {
	server := &http.Server{
		Handler:                      handler,
		BaseContext:                  func(net.Listener) context.Context { return s.ctx },
		ConnState:                    onState,
		ReadHeaderTimeout:            handshakeTimeout,
		IdleTimeout:                  httpIdle,
		MaxHeaderBytes:               s.g.node.limits.HeaderBytes,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     quiet,
		Protocols:                    new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 16 << 10,
			MaxReceiveBufferPerConnection: http2Window, MaxReceiveBufferPerStream: http2Window,
		},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	_ = server.Serve(&oneConnection{conn: conn, done: s.ctx.Done()})
}

// oneConnection is a listener that yields conn, and then waits until done.
type oneConnection struct {
	conn  net.Conn
	done  <-chan struct{}
	taken sync.Once
}

func (l *oneConnection) Accept() (conn net.Conn, err error) {
	if l.taken.Do(func() { conn = l.conn }); conn != nil {
		return conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *oneConnection) Close() error   { return nil }
func (l *oneConnection) Addr() net.Addr { return l.conn.LocalAddr() }
