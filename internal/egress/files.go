package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// Namespace is a sandbox's network namespace, such as a *tapnet.Namespace.
type Namespace interface {
	Fd() int
	Do(func() error) error
}

// Files is all that a gateway needs root to open: the egress log, the names that DNS has
// given out, and the two sockets in the sandbox's namespace to which the firewall leads.
type Files struct{ Log, Names, TCP, UDP *os.File }

// OpenFiles reads nothing from the sockets. It fails while another gateway has them.
func OpenFiles(stateDir, auditPath string, namespace Namespace) (Files, error) {
	var f Files
	var errs [3]error
	f.Log, errs[0] = os.OpenFile(auditPath, os.O_RDWR|os.O_CREATE, 0o600)
	f.Names, errs[1] = os.OpenFile(filepath.Join(stateDir, namesFile), os.O_RDWR|os.O_CREATE, 0o600)
	errs[2] = namespace.Do(f.listen)
	if err := errors.Join(errs[:]...); err != nil {
		f.Close()
		return Files{}, fmt.Errorf("open the egress gateway's files: %w", err)
	}
	return f, nil
}

func (f *Files) listen() error {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	tcp, err := config.Listen(context.Background(), "tcp4", net.JoinHostPort(guest.HostAddr, strconv.Itoa(tcpPort)))
	if err != nil {
		return err
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp4", net.JoinHostPort(guest.HostAddr, strconv.Itoa(dnsPort)))
	if err != nil {
		return err
	}
	defer udp.Close()
	if f.TCP, err = tcp.(*net.TCPListener).File(); err == nil {
		f.UDP, err = udp.(*net.UDPConn).File()
	}
	return err
}

// Close closes those that are open.
func (f Files) Close() { _, _, _, _ = f.Log.Close(), f.Names.Close(), f.TCP.Close(), f.UDP.Close() }
