package guest

import (
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

// The agent inside a snapshot is never upgraded, so the host must go on speaking to every one that was released.
func TestFormats(t *testing.T) {
	identity := Identity{Hostname: "i1", Entropy: []byte("entropy"), CA: []byte("certificate")}
	env, exit := map[string]string{"NAME": "value"}, &Exit{Code: 137, Signal: 9, OOM: true}
	settings := Settings{
		Env: env, User: "user", WorkDir: "/app", Entrypoint: []string{"entry"}, Cmd: []string{"cmd"}, Start: []string{"start"}, Ready: []string{"ready"},
	}
	launch := LaunchRequest{Start: []string{"start"}, Ready: []string{"ready"}, Patience: time.Minute}
	report := LaunchReport{Start: Outcome{Exit: exit, Output: []byte("start")}, Ready: Outcome{Exit: exit, Output: []byte("ready")}}
	golden.Written(t, golden.Files{"28a3192/settings.json": settings, "28a3192/launch.json": launch, "28a3192/launch-report.json": report})

	settings.Systemd, launch.Systemd, report.Systemd = true, true, "it hangs"
	golden.Complete(t, golden.Files{
		"routes.json": []string{
			RoutePing, RouteWarm, RoutePrepare, RouteClaim, RouteAddEnv, RouteMetrics, RouteDial, RouteStartTask, RouteSignalTask,
			RouteReadTask, RouteQuiesce, RouteWake, RouteInventory, RouteExport, RouteConfigure, RouteLaunch, RouteFlush,
		},
		"hello.json":       Hello{Version: Version},
		"prepare.json":     PrepareRequest{Identity: identity, Now: golden.Time(1)},
		"env.json":         EnvRequest{Env: env, Now: golden.Time(1)},
		"wake.json":        WakeRequest{Now: golden.Time(1), Rebirth: &Rebirth{Identity: identity, Fork: true, Env: env}},
		"dial.json":        DialRequest{Port: 8080},
		"task.json":        Task{Command: "sh", Args: []string{"-c", "true"}, User: "user", Dir: "/app"},
		"signal.json":      SignalRequest{Signal: 15},
		"read.json":        ReadRequest{StdoutOffset: 1, StderrOffset: 2},
		"read-header.json": ReadHeader{StdoutLen: 3, StderrLen: 4, Exit: exit},
		"metrics.json": Metrics{
			CPUCount: 2, CPUUsedPercent: 12.5, MemoryTotal: 3, MemoryUsed: 4, MemoryCache: 5, DiskTotal: 6, DiskUsed: 7, Attached: 8,
		},
		"settings.json": settings, "launch.json": launch, "launch-report.json": report,
		"file-entry.json": FileEntry{
			Path:     []byte("/etc/hosts"),
			Now:      FileState{Type: "file", Mode: 0o644, UID: 1, GID: 2, Size: 3, Digest: "now"},
			Template: FileState{Type: "file", Mode: 0o600, UID: 4, GID: 5, Size: 6, Digest: "before"},
		},
	})
}
