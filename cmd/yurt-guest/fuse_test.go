package main

import (
	_ "embed" // for the file system
	"strings"
	"testing"
)

//go:embed testdata/fuse.py
var fuseServer string

// wantUsersMountReached needs a guest of base. It leaves its mount's server running, as a child that holds the command's output.
func (v *vm) wantUsersMountReached(t *testing.T) {
	check(t, v.envd.Write(within(t), "", "fuse.py", strings.NewReader(fuseServer)))
	v.expect(t, `mkdir mount; python3 fuse.py mount; stat -c '%a %U' mount`, "751 user")
	if entry := must(v.envd.Stat(within(t), "", "mount"))(t); entry.Mode != 0o751 {
		t.Errorf("the agent finds %+v", entry)
	}
}
