//go:build linux

package files

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

func TestFormats(t *testing.T) {
	golden.Complete(t, golden.Files{
		"manifest.json": manifest{Version: formatVersion, shape: shape{VMM: "firecracker", VCPUs: 2, MemoryMiB: 512, DiskMiB: 4096}},
		"names.json":    []string{manifestFile, Memory, Devices, diskFile},
	})
}
