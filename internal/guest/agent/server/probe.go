package server

import (
	"net"
	"net/http"
	"time"
)

// ProbeDuringCalls returns a hook for http.Server.ConnState that keeps TCP keepalive on while a call is under way.
//
// A copy of the guest, made from a snapshot, holds connections that the host no longer has, and nothing
// tells it so. Without a probe, an upload would wait for ever and hold its disk space. Between calls,
// probes would only wake an idle guest.
func ProbeDuringCalls(every time.Duration) func(net.Conn, http.ConnState) {
	return func(conn net.Conn, state http.ConnState) {
		tcp, ok := conn.(*net.TCPConn)
		if !ok {
			return
		}
		// These fail only on a connection that has closed.
		switch state {
		case http.StateNew:
			_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Idle: every, Interval: every})
		case http.StateActive, http.StateIdle:
			_ = tcp.SetKeepAlive(state == http.StateActive)
		default:
		}
	}
}
