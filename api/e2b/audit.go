package e2b

import (
	"net/http"
	"path"
	"strings"
)

// agentActions gives the agent's calls the names that /v1's have in the audit log.
var agentActions = map[string]string{
	"/process.Process/Start":          "command.start",
	"/process.Process/List":           "command.list",
	"/process.Process/Connect":        "command.attach",
	"/process.Process/SendInput":      "command.input",
	"/process.Process/StreamInput":    "command.input",
	"/process.Process/CloseStdin":     "command.close",
	"/process.Process/SendSignal":     "command.signal",
	"/process.Process/Update":         "command.resize",
	"/filesystem.Filesystem/Stat":     "file.stat",
	"/filesystem.Filesystem/ListDir":  "file.list",
	"/filesystem.Filesystem/MakeDir":  "file.mkdir",
	"/filesystem.Filesystem/Move":     "file.move",
	"/filesystem.Filesystem/Remove":   "file.remove",
	"/filesystem.Filesystem/WatchDir": "file.watch",
}

func agentAction(r *http.Request) string {
	switch name, known := agentActions[r.URL.Path]; {
	case known:
		return name
	case r.URL.Path != "/files":
		return "agent." + strings.ToLower(path.Base(r.URL.Path))
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		return "file.read"
	default:
		return "file.write"
	}
}
