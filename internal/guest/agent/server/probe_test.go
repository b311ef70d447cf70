package server_test

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/server"
	"github.com/yurt-sandbox/yurt/internal/needs"
)

func TestUploadEndsWhenItsPeerHasVanished(t *testing.T) {
	needs.Root(t, "to close a socket without a packet")
	var begun, ended atomic.Bool
	guest := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		begun.Store(true)
		_, _ = io.Copy(io.Discard, r.Body)
		ended.Store(true)
	}))
	guest.Config.ConnState = server.ProbeDuringCalls(time.Second)
	must(t, guest.Listener.Close())
	var err error
	guest.Listener, err = (&net.ListenConfig{KeepAlive: -1}).Listen(t.Context(), "tcp", "127.0.0.1:0") // as the agent's
	must(t, err)
	guest.Start()
	defer guest.Close()
	defer guest.CloseClientConnections()

	conn, err := net.Dial("tcp", guest.Listener.Addr().String())
	must(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "POST /files HTTP/1.1\r\nHost: guest\r\nContent-Length: 10\r\n\r\nhalf")
	eventually(t, "the upload to begin", begun.Load)
	// A socket in repair mode closes without a packet, which is how the host looks to a guest's copy.
	raw, err := conn.(*net.TCPConn).SyscallConn()
	must(t, err)
	controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_REPAIR, 1) })
	if err := cmp.Or(controlErr, err); err != nil {
		t.Skip("this needs CAP_NET_ADMIN:", err)
	}
	must(t, conn.Close())
	eventually(t, "the upload to end", ended.Load)
}
