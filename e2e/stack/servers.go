package stack

import (
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// Listen opens a TCP port in the Internet until the test ends.
func (n *Internet) Listen(t testing.TB, addr netip.Addr, port uint16) (listener net.Listener) {
	t.Helper()
	err := n.Do(func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(addr, port).String())
		return err
	})
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Serve puts a web site at a new public address: HTTP on port 80, and HTTPS
// with HTTP/2 on 443, under a certificate for the names and the address.
func (n *Internet) Serve(t testing.TB, handler http.Handler, names ...string) netip.Addr {
	t.Helper()
	addr := n.Host(t, names...)
	n.ServeAt(t, addr, handler, names...)
	return addr
}

// ServeAt is Serve at an address from Host or HostAt.
func (n *Internet) ServeAt(t testing.TB, addr netip.Addr, handler http.Handler, names ...string) {
	t.Helper()
	cert := n.CA.Issue(t, append([]string{addr.String()}, names...)...)
	plain, secure := n.Listen(t, addr, 80), n.Listen(t, addr, 443)
	server := &http.Server{
		Handler:           handler,
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{cert}, NextProtos: []string{"h2", "http/1.1"}},
		ReadHeaderTimeout: Patience,
		ErrorLog:          slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	go func() { _ = server.Serve(plain) }()
	go func() { _ = server.ServeTLS(secure, "", "") }()
	t.Cleanup(func() { _ = server.Close() })
}

// Client is an HTTP client on the node that trusts the Internet's CA.
func (n *Internet) Client() *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: n.CA.Pool}, ForceAttemptHTTP2: true}}
}

// Start runs a server program in the Internet until the test ends, and shows its output if the test fails.
func (n *Internet) Start(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "output"))
	must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	must(t, n.Do(cmd.Start))
	t.Cleanup(func() {
		group := -cmd.Process.Pid
		_ = syscall.Kill(group, syscall.SIGINT)
		force := time.AfterFunc(2*time.Second, func() { _ = syscall.Kill(group, syscall.SIGKILL) })
		defer force.Stop()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("the output of %s ends with:\n%s", cmd, tail(log.Name()))
		}
	})
}

// WaitForPort waits until the node can connect to a TCP port.
func WaitForPort(t testing.TB, addr netip.Addr, port uint16) {
	t.Helper()
	target := netip.AddrPortFrom(addr, port).String()
	Eventually(t, target+" to open", func() error { return dial(target) })
}
