//go:build linux

package process

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

func TestFormats(t *testing.T) {
	golden.Complete(t, golden.Files{
		"process.json": record{Version: recordVersion, VMM: "firecracker", PID: 1234},
		"names.json":   []string{recordFile, consolePipe},
	})
}
