package template

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
)

// errorLines is how much of a failed program's output its error shows.
const errorLines = 12

// urlLogin matches the user and password in a mirror's or a proxy's address.
var urlLogin = regexp.MustCompile(`://[^/@\s]+@`)

// runContained runs a program in mount and process namespaces of its own, and passes on each line that it
// prints. However the program or this process ends, none of the program's mounts or children is left.
func runContained(ctx context.Context, dir string, onLine func(string), argv ...string) error {
	// The shell is the namespace's first process, which must collect orphans and gets no default signal handling.
	wrapper := []string{"--mount", "--pid", "--mount-proc", "--fork", "--kill-child", "sh", "-c", `umask 022; "$@"; exit`, "sh"}
	cmd := exec.CommandContext(ctx, "unshare", append(wrapper, argv...)...)
	cmd.Dir = dir
	cmd.Env = buildEnvironment()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout

	// Pdeathsig fires when the thread that started the program ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return err
	}
	var tail []string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		onLine(lines.Text())
		tail = append(tail[max(0, len(tail)+1-errorLines):], lines.Text())
	}
	_, _ = io.Copy(io.Discard, output) // if a line was too long to scan
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("%s: %w:\n%s", argv[0], err, urlLogin.ReplaceAllString(strings.Join(tail, "\n"), "://"))
	}
	return nil
}

// buildEnvironment keeps the host's tokens away from packages' scripts.
func buildEnvironment() []string {
	env := []string{"LC_ALL=C.UTF-8", "PATH=/usr/sbin:/usr/bin:/sbin:/bin:" + os.Getenv("PATH")}
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}
