package snapshot

import (
	"io/fs"
	"os"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

func TestFormats(t *testing.T) {
	machine := Machine{
		Pool: "pool", Template: "app", Image: "registry.example.com/app:1", VCPUs: 2, MemoryMB: 512, DiskMB: 4096,
		VMM: "firecracker", VMMVersion: "1.16.1", CPU: "model", HostKernel: "6.1.0-18-amd64",
	}
	head := header{Version: Version, Key: "data-key", Packs: []string{"pack"}, Info: Info{
		ID: "snapshot", Sandbox: "i1", Parent: "parent", Kind: Manual, Time: golden.Time(1), Generation: 3, Kept: true, Owner: "key", DiskOnly: true, Stored: 4, Machine: machine,
	}}
	firstHead := head
	firstHead.Machine.HostKernel, firstHead.DiskOnly = "", false
	paused := lifecycle.Pause{
		Generation: 3, Snapshot: "snapshot", Time: golden.Time(1), Code: lifecycle.NodeDown, Reason: "its node died",
		Deadline: golden.Time(2), Stopped: golden.Time(3), Lost: time.Second, DiskOnly: true,
	}
	firstPause := paused
	firstPause.DiskOnly = false
	golden.Complete(t, golden.Files{
		"paused.json":          paused,
		"manifest-header.json": head,
		"manifest-body.json": body{
			Packs:  map[string]pack{"pack": {Key: "data-key", Size: 1, Clear: 2, SHA256: []byte("sum")}},
			Layers: map[string][]byte{"memory": []byte("index")}, Extra: []byte(`"extra"`),
		},
		"ending.json": note[Ending]{Version: Version, Key: "data-key", Value: Ending{
			Sandbox: "i1", Time: golden.Time(1), Code: lifecycle.Killed, Reason: "it was killed", KeptUntil: golden.Time(2),
			KeyID: "key", StartedAt: golden.Time(3), Machine: machine, Build: "build", Building: "building",
		}},
		"report.json":    Report{Generation: 3, Time: golden.Time(1), Code: lifecycle.Crashed, Reason: "it crashed", Paused: true, Lost: time.Second, Key: "data-key"},
		"hold.json":      hold{Sandbox: "i1", Head: "head", Next: "next", Packs: []string{"pack"}, Writing: "writer"},
		"issue.json":     lifecycle.Issue{Generation: 4, NodeID: "node"},
		"upload.json":    Upload{Batch: "batch", Parts: 2, Size: 3},
		"log-entry.json": LogEntry{Time: golden.Time(1), Level: "info", Step: 2, Output: true, Message: "a line"},
		"safe-key.json":  SafeKey{DataKey: "data-key", Secret: []byte("secret")},
		"kinds.json":     []Kind{Manual, Rolling, Pause, Fork, Checkpoint, Undo, Crash, Base, Template, Step},
	})
	golden.Opens(t, golden.Files{
		"28a3192/paused.json":          firstPause, // it has no code, which is worked out from the rest
		"28a3192/manifest-header.json": firstHead,
		"28a3192/tag.json":             Tag{Template: "app", Tag: "v1", Build: "build", Time: golden.Time(1)},
		"28a3192/build.json": Record{
			ID: "build", Template: "app", Tags: []string{"v1"}, Status: Ready, Tenant: "acme", KeyID: "key", VCPUs: 2, MemoryMiB: 512, DiskMiB: 4096,
			Created: golden.Time(1), Heartbeat: golden.Time(2), Steps: 3, Cached: 4, Stored: 5, Login: "login",
		},
	})
}

// The store in testdata/formats has objects that testdata/v1 and testdata/safe-v1 lack, under their real names.
// Their encryption is random, so they are only read.
func TestFormatOfNotesAndSealedObjects(t *testing.T) {
	r, files, ctx := newRig(t), os.DirFS("testdata/formats/store"), t.Context()
	ok(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			r.set(name, must(fs.ReadFile(files, name))(t))
		}
		return err
	}))
	p := r.process()
	for _, name := range []string{"upload", "report", "log", "step", "metadata"} {
		if opened, err := safeReaders[name](ctx, p.Safe(safeKey, r.safeKeys)); !opened || err != nil {
			t.Errorf("the %s does not open: %v", name, err)
		}
	}
	// The second log was written after a revocation, under a data key that is sealed to the public key.
	for _, id := range []string{sandboxID(1), sandboxID(2)} {
		log, err := r.process().ring.OpenLog(ctx, r.vault, id)
		golden.Equal(t, string(log), err, "canary")
	}
	ok(t, p.Safe(safeKey, nil).Prepare(ctx)) // it finds the stored public key, and so asks no node
	trail, err := p.Trail(ctx, sandboxID(1))
	golden.Equal(t, trail, err, lifecycle.Trail{Issue: lifecycle.Issue{Generation: 4, NodeID: "node"}, Ending: &lifecycle.Ending{}})
	golden.Equal(t, must(p.Revoked(ctx))(t)("key"), nil, true)
	owner, err := New(p.link).Installation(ctx)
	golden.Equal(t, owner, err, "0123456789abcdef")
}
