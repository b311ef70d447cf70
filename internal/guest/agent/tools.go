package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/containers"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/modprobe"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/systemd"
)

// tools are what the agent's program does when it is run under another name, as BusyBox does. So they need nothing of an image.
var tools = map[string]func(args []string) error{
	"modprobe":      func(args []string) error { return modprobe.Load(modulesDir(), args[len(args)-1]) },
	containers.Runc: containers.RunRunc,
	systemd.Tool:    systemd.Exec,
}

// runTool does not return if the program has a tool's name.
func runTool() {
	name := filepath.Base(os.Args[0])
	if tool, ok := tools[name]; ok {
		if err := tool(os.Args); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// addTools mounts the program, which is in the initramfs, where a path leads to it.
func addTools() error {
	const program = guest.ToolsDir + "/yurt-guest"
	if err := errors.Join(os.Mkdir(guest.ToolsDir, 0o755), os.WriteFile(program, nil, 0o755)); err != nil {
		return err
	}
	err := os.NewSyscallError("mount", unix.Mount("/proc/self/exe", program, "", unix.MS_BIND, ""))
	for name := range tools {
		err = errors.Join(err, os.Symlink(program, guest.ToolsDir+"/"+name))
	}
	return err
}
