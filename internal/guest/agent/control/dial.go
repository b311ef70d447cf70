package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"syscall"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/splice"
)

// localAddresses are where a server in the guest may be bound. "localhost" means the first to some runtimes, and the second to others.
var localAddresses = []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback(), netip.MustParseAddr(guest.Addr)}

// dial joins the host's connection to a server in the guest.
func dial(w http.ResponseWriter, r *http.Request, request guest.DialRequest) error {
	if request.Port < 1 || request.Port > math.MaxUint16 {
		return fmt.Errorf("%w: port %d is not between 1 and 65535", errInvalid, request.Port)
	}
	if guest.IsAgentPort(request.Port) {
		return fmt.Errorf("%w: port %d is the agent's own", errInvalid, request.Port)
	}
	server, err := dialLocal(r.Context(), uint16(request.Port))
	if err != nil {
		return err
	}
	defer server.Close()
	// The host sends nothing until it has the reply, so no byte is left in the HTTP server's buffer.
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n"); err == nil {
		splice.Join(conn, server)
	}
	return nil
}

func dialLocal(ctx context.Context, port uint16) (*net.TCPConn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	for _, address := range localAddresses {
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(address, port))
		if !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.ENETUNREACH) {
			return conn, err
		}
	}
	return nil, guest.ErrPortClosed
}
