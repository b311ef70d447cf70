package egress

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
)

func TestAFencedGatewayPassesNothingOn(t *testing.T) {
	var fenced atomic.Bool
	var accepted, heard atomic.Int32
	r := newRig(t, allowing("a.test"), func(r *rig, _ *NodeConfig) { r.config.Fenced = fenced.Load })
	r.serveTCP(7, func(conn net.Conn) {
		accepted.Add(1)
		for buffer := make([]byte, 100); ; {
			n, err := conn.Read(buffer)
			if err != nil {
				return
			}
			heard.Add(1)
			_, _ = conn.Write(buffer[:n])
		}
	})
	talking, silent := must(r.dial("a.test:7")), must(r.dial("a.test:7"))
	r.want(roundTrip(talking, "before\n"), "before")
	r.want(roundTrip(silent, "before\n"), "before")

	fenced.Store(true) // and no Cut yet, as in a process that was suspended
	r.want(roundTrip(talking, "stale\n"), "reset")
	r.want(roundTrip(must(r.dial("a.test:7")), "stale\n"), "reset")
	r.Cut()
	if _, err := io.ReadAll(silent); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("an idle connection ended with %v", err)
	}
	if accepted.Load() != 2 || heard.Load() != 2 {
		t.Errorf("the server took %d connections and %d messages, of which two each came before the fence", accepted.Load(), heard.Load())
	}
	r.wantRule(ruleFenced)

	fenced.Store(false)
	r.want(roundTrip(must(r.dial("a.test:7")), "after\n"), "after")
}
