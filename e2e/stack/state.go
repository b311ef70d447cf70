package stack

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
)

// devState is what the tests need of the state.json of `yurt dev`.
type devState struct {
	UnsealKey string `json:"vault_unseal_key"`
	Ports     struct {
		apiPorts
		MoreAPIs []apiPorts    `json:"more_apis"`
		Servers  []serverPorts // with Options.HA
	}
}

type apiPorts struct {
	API     int
	Metrics int `json:"api_metrics"`
}

type serverPorts struct {
	Vault    int
	NomadRPC int `json:"nomad_rpc"`
}

func readState(dataDir string) (*devState, error) {
	var state devState
	text, err := os.ReadFile(filepath.Join(dataDir, "state.json"))
	return &state, errors.Join(err, json.Unmarshal(text, &state))
}
