package sandbox

import (
	"encoding/json"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

const savedVersion = 1

// saved is what a snapshot holds beside the VM, as its manifest's Extra.
type saved struct {
	Version int `json:"version"`
	disks.IDs
	// Build and Settings are those of the template that the sandbox began with.
	Build     string         `json:"build,omitempty"`
	Settings  guest.Settings `json:"settings,omitzero"`
	Egress    policy.Policy  `json:"egress"`
	Lifecycle spec.Lifecycle `json:"lifecycle,omitzero"`
	// Names is the gateway's table of stand-in addresses.
	Names string `json:"names,omitempty"`
	// Env and Events are the sandbox's variables and its log.
	Env    map[string]string `json:"env,omitempty"`
	Events []nodeapi.Event   `json:"events,omitempty"`
	// Outbound is all that the sandbox has ever sent. It only grows, through rewinds too.
	Outbound nodeapi.Outbound `json:"outbound,omitzero"`
}

func savedIn(m *snapshot.Manifest) (saved, error) {
	var state saved
	if err := json.Unmarshal(m.Extra, &state); err != nil || state.Version != savedVersion {
		return state, fault.New(fault.Unsupported, "snapshot %s has a state of version %d, and this node reads version %d; upgrade its plugin",
			m.ID, state.Version, savedVersion)
	}
	return state, nil
}

// encodeSaved returns what a snapshot taken now holds.
func encodeSaved(r Record, dir string, sent audit.Outbound) (json.RawMessage, error) {
	names, err := egress.Names(dir)
	if err != nil {
		return nil, err
	}
	return json.Marshal(saved{
		Version: savedVersion, IDs: disks.IDs{ImageID: r.Template.ImageID, TopID: r.Template.TopID}, Build: r.Build, Settings: r.Template.Settings,
		Egress: r.Egress, Lifecycle: r.Lifecycle, Names: names, Env: loadEnv(dir), Events: r.Events, Outbound: sent,
	})
}
