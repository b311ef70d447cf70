package proc

import (
	"fmt"
	"os"
	"slices"
)

// LoginPath carries a command's PATH past an image's /etc/profile, which sets its own. ProfileScript puts it back.
const (
	LoginPath     = "YURT_LOGIN_PATH"
	ProfileScript = `if [ -n "${` + LoginPath + `-}" ]; then PATH=$` + LoginPath + `; fi; unset ` + LoginPath + "\n"
)

// KeepLoginPath has login shells get LoginPath from now on.
func (r *Runner) KeepLoginPath() { r.keepLoginPath.Store(true) }

// loginFlag finds, among a command's arguments, the one that makes it a login shell as E2B's SDKs and `yurt shell` ask for one.
func loginFlag(spec Spec) (index int, found bool) {
	if spec.Command != "/bin/bash" && spec.Command != "bash" {
		return 0, false
	}
	if len(spec.Args) > 0 && spec.Args[0] == "-i" {
		index++
	}
	return index, index < len(spec.Args) && (spec.Args[index] == "-l" || spec.Args[index] == "--login")
}

// loginShell gives a login shell the best that the image has. Clients ask for bash whatever the image is.
func (r *Runner) loginShell(spec Spec, env map[string]string) (Spec, error) {
	flag, found := loginFlag(spec)
	if !found {
		return spec, nil
	}
	if r.keepLoginPath.Load() {
		env[LoginPath] = env["PATH"]
	}
	for _, shell := range []string{spec.Command, "bash", "/bin/sh", "sh"} {
		program, err := findProgram(shell, "/", env["PATH"])
		if err == nil {
			_, err = os.Stat(program)
		}
		if err == nil {
			spec.Command, spec.Args = shell, slices.Clone(spec.Args)
			spec.Args[flag] = "-l" // every shell knows this form
			return spec, nil
		}
	}
	return spec, fmt.Errorf("%s: %w: the template has no shell, so name a program, as `yurt exec` does", spec.Command, ErrNotFound)
}
