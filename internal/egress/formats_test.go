package egress

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/golden"
)

// A guest in a snapshot remembers the addresses, so the way from a serial to an address is part of the format.
func TestFormatOfDNSNames(t *testing.T) {
	open := func(dir string) *nameTable {
		file, err := os.OpenFile(filepath.Join(dir, namesFile), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = file.Close() })
		table, err := openNameTable(file)
		if err != nil {
			t.Fatal(err)
		}
		return table
	}
	dir, m := t.TempDir(), must(policy.NewMatcher(allowing("*"), allowing("*")))
	fresh, stored := open(dir), open(golden.Dir(t, "dns-names", "dns-names"))
	for _, c := range []struct{ name, public, reserved string }{
		{"api.example.com", "28.198.0.1", "198.18.0.1"}, {"www.example.com", "28.198.0.2", "198.18.0.2"},
	} {
		address, err := fresh.address(m, c.name)
		golden.Equal(t, address.String(), err, c.public)
		name, _ := stored.name(m, netip.MustParseAddr(c.public))
		golden.Equal(t, name, nil, c.name)
		name, _ = stored.name(m, netip.MustParseAddr(c.reserved))
		golden.Equal(t, name, nil, c.name)
	}
	written, err := Names(dir)
	if err != nil {
		t.Fatal(err)
	}
	golden.Bytes(t, "dns-names", []byte(written))
}
