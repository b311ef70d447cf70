package gatewayd

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
)

const peersVersion = 1

// storedPeers keeps the addresses closed after a restart, also while the API is down.
type storedPeers struct {
	Version int          `json:"version"`
	Addrs   []netip.Addr `json:"addresses"`
}

func (s *Supervisor) peersFile() string { return filepath.Join(filepath.Dir(s.dir), "peers.json") }

// SetPeers closes the addresses of the cluster's machines to guests. Each process hears of them in its next round.
func (s *Supervisor) SetPeers(addrs []netip.Addr) error {
	s.node.SetPeers(addrs)
	text, err := json.Marshal(storedPeers{peersVersion, s.node.Peers()})
	if err != nil {
		return err
	}
	return atomicfile.Write(s.peersFile(), text, 0o600)
}

func (s *Supervisor) loadPeers() error {
	text, err := os.ReadFile(s.peersFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var stored storedPeers
	if err == nil && (json.Unmarshal(text, &stored) != nil || stored.Version != peersVersion) {
		err = errors.New("it is damaged, or a newer yurt wrote it")
	}
	if err != nil {
		return fmt.Errorf("read the cluster's addresses from %s: %w; remove the file, and the API sends them again", s.peersFile(), err)
	}
	s.node.SetPeers(stored.Addrs)
	return nil
}
