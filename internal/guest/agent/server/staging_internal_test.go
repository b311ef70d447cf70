package server

import (
	"os"
	"testing"
)

// A file system without O_TMPFILE, such as NFS, gets a staged file that has a name.
func TestNamedStagingLeavesNothingBehind(t *testing.T) {
	dir := t.TempDir()
	for _, step := range []struct {
		content, want string
		publish       bool
	}{{"new", "new", true}, {"dropped", "new", false}, {"again", "again", true}} {
		name := beside(dir+"/file", stagingPrefix)
		file, err := os.Create(name)
		if err != nil {
			t.Fatal(err)
		}
		staged := &stagedFile{file, name}
		size, err := staged.WriteString(step.content)
		if err == nil && step.publish {
			err = staged.publish(dir+"/file", int64(size))
		}
		staged.discard()
		got, _ := os.ReadFile(dir + "/file")
		if entries, _ := os.ReadDir(dir); err != nil || len(entries) != 1 || string(got) != step.want {
			t.Errorf("%+v: %v, content %q, entries %v", step, err, got, entries)
		}
	}
}
