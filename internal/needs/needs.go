// Package needs skips a test whose needs are not met. With -short, as `make test-unit` runs the tests,
// root, servers and time are withheld even where the machine has them.
package needs

import (
	"os"
	"os/exec"
	"testing"
)

// Long skips the test under -short. What says what the test does, as in "boots a VM".
func Long(t testing.TB, what string) {
	t.Helper()
	if testing.Short() {
		t.Skipf("-short leaves this test out, since it %s", what)
	}
}

// Root skips the test under -short, or without root. Purpose is as in "to mount a disk".
func Root(t testing.TB, purpose string) {
	t.Helper()
	Long(t, "needs root "+purpose)
	if os.Geteuid() != 0 {
		t.Skipf("this test needs root %s; `make test` uses sudo", purpose)
	}
}

// Server returns the path of a server's program. It skips the test under -short, or if the program is not on PATH.
func Server(t testing.TB, program string) string {
	t.Helper()
	Long(t, "starts "+program)
	path, err := exec.LookPath(program)
	if err != nil {
		t.Skipf("%s is not on PATH: `make test` installs it", program)
	}
	return path
}
