package egress

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
)

const namesFile = "dns-names"

// Names returns the stand-in addresses that the guest of the gateway with stateDir has been given.
// A snapshot of the guest must carry them, since its programs remember what they looked up.
func Names(stateDir string) (string, error) {
	file, err := os.Open(filepath.Join(stateDir, namesFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxNamesBytes))
	return string(text), err
}

// RestoreNames hands what Names returned to the gateway that will open with stateDir.
func RestoreNames(stateDir, names string) error {
	if names == "" {
		return nil
	}
	return os.WriteFile(filepath.Join(stateDir, namesFile), []byte(names), 0o600)
}

// Sent returns all that the sandbox has sent, and the hosts to which it is still connected.
func (g *Gateway) Sent() audit.Outbound {
	g.mu.Lock()
	defer g.mu.Unlock()
	sent := g.audit.Sent()
	sent.Open = nil
	for f := range g.flows {
		sent.Open = append(sent.Open, audit.Decision{Host: f.decision.Host, Port: f.decision.Port}.Destination())
	}
	slices.Sort(sent.Open)
	sent.Open = slices.Compact(sent.Open)
	return sent
}

// Busy reports whether a connection or request of the guest is under way.
func (g *Gateway) Busy() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.flows) > 0
}
