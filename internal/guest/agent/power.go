package agent

import (
	"errors"
	"os"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/control"
)

const commandsDir = "/usr/local/sbin/"

// addPowerCommands gives the guest reboot, poweroff and halt. An image's own would ask an init system, and there is none.
// A guest boots without them, as on a full disk.
func addPowerCommands(own *control.OwnFiles) {
	if _, err := os.Stat(commandsDir); err != nil {
		return
	}
	for name, sysrq := range map[string]string{"reboot": "b", "poweroff": "o", "halt": "o"} {
		script := "#!/bin/sh\nsync && echo " + sysrq + " >/proc/sysrq-trigger && exec sleep 60\n"
		if was, err := os.ReadFile(commandsDir + name); errors.Is(err, os.ErrNotExist) || string(was) == script {
			_ = own.Replace(commandsDir+name, 0o755, script)
		}
	}
}
