package gatewayd

import (
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/golden"
)

// A gateway outlives its plugin, and the next one may be of another release.
func TestFormats(t *testing.T) {
	egress, header := golden.From[policy.Policy](t, "../policy", "policy.json"), http.Header{"Accept": {"*/*"}}
	sent, decision := golden.From[audit.Outbound](t, "../audit", "outbound.json"), golden.From[audit.Decision](t, "../audit", "decision.json")
	peers := []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}
	golden.Complete(t, golden.Files{
		"peers.json":   storedPeers{Version: peersVersion, Addrs: peers},
		"process.json": record{Version: version, Settings: "digest", PID: 1234},
		"ops.json":     []op{opPut, opClose, opRelease, opForget, opReport, opSent, opExplain, opFetch, opWarm, opCheck, opLogin},
		"request.json": request{
			Version: version, Op: opPut, VM: "vm", Strays: []string{"stray"}, Policy: egress, Secret: "token",
			Method: "POST", URL: "https://api.example.com/", Header: header, Body: []byte("body"), Peers: peers,
			State: state{
				ID: "i1", Broker: true, JWT: "jwt", Open: true, Pool: egress, Policy: egress, Since: golden.Time(1), Sent: sent,
				Lease: &deadline{Boot: 1, Wall: 2}, Cut: true,
			},
		},
	})

	answer := reply{
		Failure: &failure{Code: fault.Forbidden, Message: "a message", Detail: "a detail"}, NeedsFiles: true,
		Report: report{
			Busy: map[string]bool{"vm": true}, Decisions: map[audit.Verdict]int{audit.Allow: 1}, VaultCalls: map[string]int{"ok": 2},
			VaultTimes: []time.Duration{time.Second}, Log: []string{"a line"},
		},
		Sent:     outbound{Outbound: sent, Latest: [audit.MaxLatest]*audit.Decision{&decision}},
		Decision: decision, User: "user", Password: "password", Status: 200, Header: header, Length: 3,
	}
	if err := golden.AllSet(answer); err != nil {
		t.Error(err)
	}
	answer.Sent.Outbound.Latest = nil // the array hides it from JSON
	golden.Written(t, golden.Files{"reply.json": answer})
}
