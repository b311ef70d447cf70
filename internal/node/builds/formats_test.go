package builds

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func TestFormatOfABuild(t *testing.T) {
	build := stored{Version: version, IDs: disks.IDs{ImageID: "image", TopID: "top"}, Settings: golden.From[guest.Settings](t, "../../guest", "settings.json")}
	old := build
	old.Settings.Systemd = false
	build.Egress = golden.From[policy.Policy](t, "../../egress/policy", "policy.json")
	golden.Complete(t, golden.Files{"build.json": build})
	for name, want := range map[string]stored{"build.json": build, "28a3192/build.json": old} {
		got, err := storedIn(&snapshot.Manifest{Extra: golden.Read(t, name)})
		golden.Equal(t, got, err, want)
	}
}
