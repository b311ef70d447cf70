package tarball

import (
	"bytes"
	"os/exec"
	"testing"
)

func TestATreeComesBackAsItWas(t *testing.T) {
	sh := func(dir, script string) string {
		t.Helper()
		output, err := exec.Command("sh", "-ec", `cd "$0"; `+script, dir).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", script, err, output)
		}
		return string(output)
	}
	from, to := t.TempDir(), t.TempDir()
	sh(from, `mkdir -m 1750 dir; echo text >dir/file; chmod 4711 dir/file; ln dir/file second; ln -s nowhere link; mkfifo pipe; : >empty
		touch -hd @1000000000.5 dir/file dir link`)
	var archive bytes.Buffer
	if err := Pack(&archive, from); err != nil {
		t.Fatal(err)
	}
	if err := Unpack(&archive, to); err != nil {
		t.Fatal(err)
	}
	const list = `find . -mindepth 1 -printf '%p %y %m %n %T@ %l\n' | sort; cat second`
	if got, want := sh(to, list), sh(from, list); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
