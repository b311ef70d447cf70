package modprobe

import (
	"strings"
	"testing"
	"testing/fstest"
)

func TestResolve(t *testing.T) {
	tree := fstest.MapFS{
		"modules.alias": {Data: []byte("# Aliases\nalias rtnl-link-bridge bridge\nalias char-major-10-* misc_any\nalias devname:net/tun tun\n")},
		"modules.dep":   {Data: []byte("net/bridge.ko.xz: net/stp.ko.xz net/llc.ko.xz\nmisc-any.ko.xz:\ntun.ko.xz:\n")},
	}
	for name, want := range map[string]string{
		"rtnl-link-bridge":  "net/llc.ko.xz net/stp.ko.xz net/bridge.ko.xz",
		"char-major-10-200": "misc-any.ko.xz",
		"misc_any":          "misc-any.ko.xz",
		"devname:net/tun":   "tun.ko.xz",
		"absent":            "",
	} {
		files, err := Resolve(tree, name)
		if got := strings.Join(files, " "); got != want || (err != nil) != (want == "") {
			t.Errorf("%s gives %q, %v; want %q", name, got, err, want)
		}
	}
}
