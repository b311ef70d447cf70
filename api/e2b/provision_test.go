package e2b

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// provision runs the script with programs of the test's in place of the system's, and a directory for /etc.
func provision(t *testing.T, programs map[string]string) (output string, ok bool) {
	dir := t.TempDir()
	programs["mkdir"] = `exec /bin/mkdir "$@"`
	for name, script := range programs {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	script := strings.NewReplacer("export PATH=", "export PATH='"+dir+"' UNUSED=", "/etc/", "etc/").Replace(provisionScript)
	cmd := exec.Command("/bin/sh", "-c", script)
	cmd.Dir = dir
	printed, err := cmd.CombinedOutput()
	if rule, _ := os.ReadFile(filepath.Join(dir, "etc", "sudoers.d", "user")); !strings.Contains(string(rule), "NOPASSWD") {
		t.Errorf("user's rule is %q, after %s", rule, printed)
	}
	return string(printed), err == nil
}

func TestAnImageGetsTheToolsThatItLacks(t *testing.T) {
	const hasAllBut = `shift 2; for p; do case $p in sudo) s="deinstall ok config-files";; jq) continue;; git) s="hold ok installed";; *) s="install ok installed";; esac; printf '%s=%s ' $p "$s"; done`
	for name, test := range map[string]struct {
		programs map[string]string
		want     string
		ok       bool
	}{
		"no apt":     {map[string]string{}, "has no apt", true},
		"some":       {map[string]string{"dpkg-query": hasAllBut, "apt-get": `echo "apt $*"`}, "--no-remove sudo jq\n", true},
		"all":        {map[string]string{"dpkg-query": `shift 2; printf '%s=install ok installed ' "$@"`, "apt-get": "exit 100"}, "", true},
		"one source": {map[string]string{"dpkg-query": hasAllBut, "apt-get": `case $* in *update) exit 100; esac`}, "Installing sudo jq\n", true},
		"no mirror":  {map[string]string{"dpkg-query": hasAllBut, "apt-get": "exit 100"}, "must allow the image's package mirror", false},
	} {
		if got, ok := provision(t, test.programs); ok != test.ok || !strings.Contains(got, test.want) {
			t.Errorf("%s: success is %t, after %q", name, ok, got)
		}
	}
}
