package egress

import (
	"net"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/vault"
)

// Package gatewayd imports this one, so the tests that use both are in package egress_test. This is their view of a rig.

// Site is a sandbox's namespace with no gateway yet, a guest behind it, and a world that echoes at port 7.
type Site struct {
	Namespace      Namespace
	Dir, AuditPath string
	Settings       NodeConfig
	Dial           func(address string) (net.Conn, error)
}

// ServerAddr is where the world is.
const ServerAddr = serverAddr

// RoundTrip sends text, and returns its echo or the error.
var RoundTrip = roundTrip

// NewSite also serves the web pages of serveRedirects.
func NewSite(t testing.TB) Site {
	r := newRig(t, allowing())
	r.serveTCP(7, echo)
	serveRedirects(r)
	return r.site()
}

func (r *rig) site() Site {
	check(r.Close())
	return Site{Namespace: r.tap, Dir: r.dir, AuditPath: r.auditPath(), Settings: r.settings, Dial: r.dial}
}

// Isolate is set by package egress_test. It serves a site from a gateway process.
var Isolate func(_ testing.TB, _ Site, _ policy.Policy, _ *vault.Config, jwtFile string)

// isolate puts a gateway process in the place of the rig's own gateway.
func (r *rig) isolate(config *vault.Config, jwtFile string) {
	Isolate(r.TB, r.site(), r.config.Policy, config, jwtFile)
}
