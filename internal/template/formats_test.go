package template

import (
	"path/filepath"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

func TestFormatOfACacheEntry(t *testing.T) {
	dir := golden.Dir(t, "entry.json", "name/entry.json")
	got, err := cache{dir: dir}.use("name")
	golden.Equal(t, got, err, entry{Version: 1, BuildID: "build", dir: filepath.Join(dir, "name")})
	golden.Complete(t, golden.Files{"entry.json": entry{Version: formatVersion, BuildID: "build"}})
}
