package containers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// Runc is the program that Docker, containerd and BuildKit start each container with. They look for it on PATH.
const Runc = "runc"

// wrapperDir is first on the PATH of commands, of sudo and of systemd's services.
const wrapperDir = "/usr/local/sbin"

// wrapRunc has the agent's program stand before runc. It leaves alone a runc that the user has put there.
func wrapRunc() {
	_ = os.MkdirAll(wrapperDir, 0o755)
	_ = os.Symlink(guest.ToolsDir+"/"+Runc, wrapperDir+"/"+Runc)
}

// RunRunc has the container that args start trust the tenant's CA, and then becomes the real runc.
func RunRunc(args []string) error {
	program, err := findRunc()
	if err != nil {
		return err
	}
	if process, is := option(args, "--process"); is && slices.Contains(args, "exec") {
		err = trustInProcess(process)
	} else if bundle, is := option(args, "--bundle"); is {
		err = trustInContainer(bundle)
	}
	if err != nil {
		return fmt.Errorf("adding the sandbox's CA: %w", err)
	}
	return syscall.Exec(program, append([]string{program}, args[1:]...), os.Environ())
}

func findRunc() (string, error) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		program, err := filepath.EvalSymlinks(filepath.Join(dir, Runc))
		if err == nil && !strings.HasPrefix(program, guest.ToolsDir+"/") && unix.Access(program, unix.X_OK) == nil {
			return program, nil
		}
	}
	return "", errors.New("it is not installed")
}

// option returns the argument after name.
func option(args []string, name string) (value string, found bool) {
	if at := slices.Index(args[:len(args)-1], name); at >= 0 {
		return args[at+1], true
	}
	return "", false
}
