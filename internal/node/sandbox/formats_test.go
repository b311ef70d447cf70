package sandbox

import (
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/console"
	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

func TestFormatOfTheRecord(t *testing.T) {
	egress, life := golden.From[policy.Policy](t, "../../egress/policy", "policy.json"), golden.From[spec.Lifecycle](t, "../../nodeapi", "lifecycle.json")
	r := Record{
		Version: recordVersion, ID: "i1", VM: "vm", Generation: 3, MadeAt: golden.Time(1), VMM: "firecracker", UID: 900001, Status: statusOf(lifecycle.VMEnded),
		Spec: Spec{
			Tenant: "acme", JobID: "job", AllocID: "alloc", Task: "task", OwnerDir: "/alloc", Pool: "pool", Revision: "revision",
			Template: "app", Build: "pinned-build", Image: "registry.example.com/app:1", ImageSecret: "login",
			VCPUs: 2, CPUMHz: 1000, Cores: "0-1", MemoryMB: 512, DiskMB: 4096,
			Egress: egress, IdentityFile: "/alloc/egress.jwt", Ports: []Port{{Listen: "127.0.0.1:20000", To: 80}},
			KeyIdentityFile: "/alloc/keys.jwt", Lifecycle: life, RecoverAfter: 3 * time.Minute, SecretsDir: "/alloc/secrets",
			NodeID: "node", FromSnapshot: "origin", User: "user", LocalDir: "/alloc/local", Stdout: "/alloc/stdout", Stderr: "/alloc/stderr",
		},
		GuestMiB: 480, HasCommand: true, StartedAt: golden.Time(2), Deadline: golden.Time(3), Egress: egress,
		Events: []nodeapi.Event{golden.From[nodeapi.Event](t, "../../nodeapi", "event.json")}, Lifecycle: life, Build: "build", Still: true,
		Template: template.Snapshot{
			Dir: "/cache/snapshot", BaseDisk: "/cache/root", ID: "template", ImageID: "image", TopDisk: "/cache/top", TopID: "top",
			Settings: golden.From[guest.Settings](t, "../../guest", "settings.json"), VMM: vmm.Info{Name: "firecracker", Version: "1.16.1", CPU: "model"},
			Network: template.Network{Policy: egress, Via: "via"}, Modules: template.Modules{ModulesDisk: "/cache/modules", ModulesID: "modules"},
		},
		Head: "head", Baseline: "baseline", HeadAt: golden.Time(4), Unconfirmed: true,
		Outbound: golden.From[nodeapi.Outbound](t, "../../egress/audit", "outbound.json"), Stopped: golden.Time(5), Revoked: true,
		Crash: &console.Crash{Code: lifecycle.Crashed, Reason: "it crashed"}, Paused: new(golden.From[lifecycle.Pause](t, "../../snapshot", "paused.json")),
		Marked: true, StdoutRead: 10, StderrRead: 11, LocalCopiedAt: golden.Time(6),
		Outcome: Outcome{Exit: guest.Exit{Code: 137, Signal: 9, OOM: true}, Why: lifecycle.OutOfMemory, Reason: "out of memory", Failed: true},
		EndedAt: golden.Time(7), Reported: true, Collected: true, Succeeded: true,
	}
	golden.Complete(t, golden.Files{"sandbox.json": r})

	old := r
	old.Template.Network, old.Template.Modules, old.Template.Settings.Systemd = template.Network{}, template.Modules{}, false
	old.GuestMiB, old.Revoked, old.Crash, old.Outcome.Why, old.EndedAt, old.Reported = 0, false, nil, "", time.Time{}, false
	old.Events = []nodeapi.Event{golden.From[nodeapi.Event](t, "../../nodeapi", "28a3192/event.json")}
	old.Outbound = golden.From[nodeapi.Outbound](t, "../../egress/audit", "28a3192/outbound.json")
	old.Lifecycle.PauseDiskOnly, old.Spec.Lifecycle.PauseDiskOnly = false, false
	old.Paused = new(golden.From[lifecycle.Pause](t, "../../snapshot", "28a3192/paused.json"))
	golden.Opens(t, golden.Files{"28a3192/sandbox.json": old})

	for name, want := range map[string]Record{"sandbox.json": r, "28a3192/sandbox.json": old} {
		got, err := LoadRecord(golden.Dir(t, name, "sandbox.json"))
		golden.Equal(t, got, err, want)
	}
}

func TestFormatOfASnapshotsState(t *testing.T) {
	ids, settings := disks.IDs{ImageID: "image", TopID: "top"}, golden.From[guest.Settings](t, "../../guest", "settings.json")
	state := saved{
		Version: savedVersion, IDs: ids, ModulesID: "modules", Build: "build", Settings: settings,
		Egress:    golden.From[policy.Policy](t, "../../egress/policy", "policy.json"),
		Lifecycle: golden.From[spec.Lifecycle](t, "../../nodeapi", "lifecycle.json"),
		Names:     "yurt-names 1\n0 api.example.com\n", Env: map[string]string{"NAME": "value"},
		Events:   []nodeapi.Event{golden.From[nodeapi.Event](t, "../../nodeapi", "event.json")},
		Outbound: golden.From[nodeapi.Outbound](t, "../../egress/audit", "outbound.json"),
	}
	golden.Complete(t, golden.Files{"state.json": state})

	old := state
	old.Env, old.Events, old.Outbound = nil, nil, golden.From[nodeapi.Outbound](t, "../../egress/audit", "28a3192/outbound.json")
	old.Lifecycle.PauseDiskOnly, old.ModulesID, old.Settings.Systemd = false, "", false
	golden.Opens(t, golden.Files{"28a3192/state.json": old})

	for name, want := range map[string]saved{"state.json": state, "28a3192/state.json": old} {
		got, err := savedIn(&snapshot.Manifest{Extra: golden.Read(t, name)})
		golden.Equal(t, got, err, want)
	}
}

func TestFormatOfTheVariables(t *testing.T) {
	env := map[string]string{"NAME": "value"}
	golden.Complete(t, golden.Files{"env.json": storedEnv{Version: envVersion, Variables: env}})
	golden.Equal(t, loadEnv(golden.Dir(t, "env.json", "env.json")), nil, env)
}
