package gatewayd

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/needs"
)

const outsideVar = "YURT_TEST_GATEWAYD_OUTSIDE"

func TestMain(m *testing.M) {
	outside := os.Getenv(outsideVar)
	if outside == "" {
		os.Exit(m.Run())
	}
	handed, _ := os.Create(outside)
	if err := confine(1 << 10); err != nil {
		panic(err)
	}
	socket := func(family, protocol int) error {
		_, err := unix.Socket(family, unix.SOCK_DGRAM, protocol)
		return err
	}
	_, readErr := os.ReadFile(outside)
	_, writeErr := handed.WriteAt([]byte{1}, 1<<10)
	child, _, forkErr := unix.RawSyscall(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0)
	if forkErr == 0 && child == 0 {
		unix.Exit(0)
	}
	fmt.Println("read:", os.IsNotExist(readErr), "create:", os.IsPermission(os.WriteFile("/new", nil, 0o600)), "grow:", writeErr != nil)
	fmt.Println("ip:", socket(unix.AF_INET, 0), "routes:", socket(unix.AF_NETLINK, unix.NETLINK_ROUTE))
	for _, err := range []error{socket(unix.AF_UNIX, 0), socket(unix.AF_NETLINK, unix.NETLINK_GENERIC), forkErr, unix.Exec("/none", nil, nil)} {
		fmt.Println(err)
	}
}

func TestAConfinedProcessHasOnlyWhatAGatewayNeeds(t *testing.T) {
	needs.Root(t, "in order to give it up")
	cmd := exec.Command("/proc/self/exe")
	cmd.Dir, cmd.Env = t.TempDir(), []string{outsideVar + "=" + filepath.Join(t.TempDir(), "outside")}
	if err := os.Chmod(cmd.Dir, 0o755); err != nil {
		t.Fatal(err)
	}
	const refused = "function not implemented\n"
	const want = "read: true create: true grow: true\nip: <nil> routes: <nil>\n" + refused + refused + refused + refused
	if got, err := cmd.CombinedOutput(); err != nil || string(got) != want {
		t.Errorf("got %v and\n%s\nwant\n%s", err, got, want)
	}
}
