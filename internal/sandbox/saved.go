package sandbox

import (
	"encoding/json"
	"os"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	savedVersion = 1
	// maxOutbound is how many of its latest requests a sandbox remembers for a rewind's report.
	maxOutbound = 100
)

// saved is what a snapshot holds beside the VM, as its manifest's Extra.
type saved struct {
	Version int `json:"version"`
	diskIDs
	// Build and Settings are those of the template that the sandbox began with.
	Build     string         `json:"build,omitempty"`
	Settings  guest.Settings `json:"settings,omitzero"`
	Egress    policy.Policy  `json:"egress"`
	Lifecycle node.Lifecycle `json:"lifecycle,omitzero"`
	// Names is the gateway's table of stand-in addresses.
	Names string `json:"names,omitempty"`
	// Outbound is all that the sandbox has ever sent. It only grows, through rewinds too.
	Outbound node.Outbound `json:"outbound,omitzero"`
}

func savedIn(m *snapshot.Manifest) (saved, error) {
	var state saved
	if err := json.Unmarshal(m.Extra, &state); err != nil || state.Version != savedVersion {
		return state, fault.New(fault.Unsupported, "snapshot %s has a state of version %d, and this node reads version %d; upgrade its plugin",
			m.ID, state.Version, savedVersion)
	}
	return state, nil
}

// state is what a snapshot taken now holds. The caller has the timeline's turn.
func (s *Sandbox) state() (json.RawMessage, error) {
	names, err := s.gateway.Names()
	if err != nil {
		return nil, err
	}
	if err := s.countOutbound(); err != nil {
		return nil, err
	}
	r := s.current()
	return json.Marshal(saved{
		Version: savedVersion, diskIDs: diskIDs{r.Template.ImageID, r.Template.TopID}, Build: r.Build, Settings: r.Template.Settings,
		Egress: r.Egress, Lifecycle: r.Lifecycle, Names: names, Outbound: s.timeline.outbound,
	})
}

// countOutbound adds this VM's egress log to what the sandbox had sent before it.
func (s *Sandbox) countOutbound() error {
	t, r, path := s.timeline, s.current(), s.host.auditPath(s.spec.Tenant, s.id)
	log, err := os.Stat(path)
	if err != nil || log.Size() == 0 {
		t.outbound = r.Outbound
		return nil
	}
	if log.Size() == t.countedBytes {
		return nil
	}
	decisions, err := audit.Read(path)
	if err != nil {
		return err
	}
	sent := slices.DeleteFunc(decisions, func(d audit.Decision) bool {
		return d.Verdict != audit.Allow || d.Protocol == audit.DNS || d.Time.Before(r.MadeAt)
	})
	all := slices.Concat(r.Outbound.Latest, sent)
	t.outbound = node.Outbound{Count: r.Outbound.Count + len(sent), Latest: slices.Clone(all[max(0, len(all)-maxOutbound):])}
	t.countedBytes = log.Size()
	return nil
}

// outboundSince is the part of all that went out after a moment. before is the count then, or negative if that is unknown.
func outboundSince(all node.Outbound, moment time.Time, before int) node.Outbound {
	latest := slices.DeleteFunc(slices.Clone(all.Latest), func(d audit.Decision) bool { return d.Time.Before(moment) })
	if len(latest) < len(all.Latest) {
		return node.Outbound{Count: len(latest), Latest: latest}
	}
	return node.Outbound{Count: max(len(latest), all.Count-max(0, before)), Latest: latest}
}
