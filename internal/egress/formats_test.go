package egress

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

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
	dir := t.TempDir()
	fresh, stored := open(dir), open(golden.Dir(t, "dns-names", "dns-names"))
	for _, c := range []struct{ name, address string }{{"api.example.com", "198.18.0.1"}, {"www.example.com", "198.18.0.2"}} {
		address, err := fresh.address(c.name)
		golden.Equal(t, address.String(), err, c.address)
		name, _ := stored.name(netip.MustParseAddr(c.address))
		golden.Equal(t, name, nil, c.name)
	}
	written, err := Names(dir)
	if err != nil {
		t.Fatal(err)
	}
	golden.Bytes(t, "dns-names", []byte(written))
}
