package builds

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func TestFormatOfABuild(t *testing.T) {
	build := stored{Version: version, IDs: disks.IDs{ImageID: "image", TopID: "top"}, Settings: golden.From[guest.Settings](t, "../../guest", "settings.json")}
	golden.Complete(t, golden.Files{"build.json": build})
	got, err := storedIn(&snapshot.Manifest{Extra: golden.Read(t, "build.json")})
	golden.Equal(t, got, err, build)
}
