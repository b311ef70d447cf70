package firecracker

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// What needs a real Firecracker is in the conformance suite of package vmm.

func TestFindProgramsTellsAbsentFromBroken(t *testing.T) {
	for _, test := range []struct {
		name, firecracker, jailer, want string
		absent                          bool
	}{
		{name: "one release", firecracker: "Firecracker v1.16.1", jailer: "Jailer v1.16.1"},
		{name: "next major", firecracker: "Firecracker v2.0.0-dev", jailer: "Jailer v2.0.0-dev"},
		{name: "nothing", want: "install firecracker and jailer", absent: true},
		{name: "no jailer", firecracker: "Firecracker v1.16.1", want: `"jailer"`, absent: true},
		{name: "too old", firecracker: "Firecracker v1.12.1", jailer: "Jailer v1.12.1", want: "needs 1.13 or later"},
		{name: "corrupts diffs", firecracker: "Firecracker v1.14.0", jailer: "Jailer v1.14.0", want: "use 1.14.2 or later"},
		{name: "still does", firecracker: "Firecracker v1.14.1-dev", jailer: "Jailer v1.14.1-dev", want: "use 1.14.2 or later"},
		{name: "mended", firecracker: "Firecracker v1.14.2", jailer: "Jailer v1.14.2"},
		{name: "long mended", firecracker: "Firecracker v1.14.10", jailer: "Jailer v1.14.10"},
		{name: "two releases", firecracker: "Firecracker v1.16.1", jailer: "Jailer v1.15.0", want: "from one release"},
		{name: "another program", firecracker: "bang", want: "not from a Firecracker release"},
	} {
		t.Run(test.name, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv("PATH", dir)
			for name, version := range map[string]string{"firecracker": test.firecracker, "jailer": test.jailer} {
				if version == "" {
					continue
				}
				if err := os.WriteFile(filepath.Join(dir, name), fmt.Appendf(nil, "#!/bin/sh\necho %s\n", version), 0o755); err != nil {
					t.Fatal(err)
				}
			}
			_, err := findPrograms(t.Context(), Config{})
			if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v, want %q", err, test.want)
			}
			if errors.Is(err, vmm.ErrAbsent) != test.absent {
				t.Errorf("%v: ErrAbsent should be %t", err, test.absent)
			}
		})
	}
}
