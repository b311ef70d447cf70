//go:build linux

package dev

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
)

const stateVersion = 1

// State is what a stack remembers between runs. It holds the keys to everything, so only root reads it.
type State struct {
	Version    int    `json:"version"`
	Ports      ports  `json:"ports"`
	UnsealKey  string `json:"vault_unseal_key"`
	RootToken  string `json:"vault_root_token,omitempty"` // only during set-up
	AdminToken string `json:"vault_admin_token"`
	NomadToken string `json:"nomad_management_token"`
	APIKey     string `json:"api_key"`

	path string
}

// LoadState returns a new State if dir has none.
func LoadState(dir string) (*State, error) {
	s := &State{path: filepath.Join(dir, "state.json")}
	text, err := os.ReadFile(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		s.Version = stateVersion
		return s, nil
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, s); err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); remove %s to start afresh", s.path, err, dir)
	}
	if s.Version != stateVersion {
		return nil, fmt.Errorf("%s has format version %d, and this yurt reads version %d; use the yurt that wrote it, or another --data-dir",
			s.path, s.Version, stateVersion)
	}
	return s, nil
}

func (s *State) save() error {
	text, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(s.path, append(text, '\n'), 0o600)
}
