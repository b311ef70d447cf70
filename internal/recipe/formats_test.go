package recipe

import (
	"io/fs"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/golden"
)

// A recipe is stored in its build's report, and its steps' keys name the cached steps in the store.
func TestFormats(t *testing.T) {
	r := Recipe{
		Base: Base{Image: "registry.example.com/app:1", RegistrySecret: "login", Archive: "key:76543210", Template: "base", Sandbox: "i1"},
		Steps: []Step{
			{Run: &Run{Shell: "make", Argv: []string{"make", "all"}, User: "root"}, Text: "RUN make", Force: true},
			{Copy: &Copy{Upload: "key:01234567", Sources: []string{"src"}, To: "/app", Owner: "user", AsUser: true, Mode: new(fs.FileMode(0o755))}},
			{Env: []Variable{{Name: "NAME", Value: "value", Literal: true}}},
			{Arg: []Variable{{Name: "ARG", Value: "argument", Literal: true}}},
			{WorkDir: "/app"},
			{User: &User{Name: "user", Create: true}},
		},
		Escape: "`", Entrypoint: []string{"entry"}, Cmd: []string{"cmd"}, Start: []string{"start"}, Ready: []string{"ready"},
		Size: Size{VCPUs: 2, MemoryMiB: 512, DiskMiB: 4096}, Pool: "pool", Force: true,
		Egress: golden.From[policy.Request](t, "../egress/policy", "request.json"),
	}
	golden.Written(t, golden.Files{"28a3192/recipe.json": r, "step-keys.json": r.Keys("origin", map[Upload]string{"key:01234567": "digest"})})

	r.Steps[0].Run.Caches = []Cache{{Target: "/cache", ID: "id", UID: 1, GID: 2, Mode: 0o700}}
	r.Steps[1].Copy.Stage, r.NoSystemd = "build", true
	r.Steps[0].Run.Optional = true
	r.Stages = []Stage{{Name: "build", Base: r.Base, Steps: r.Steps}}
	golden.Complete(t, golden.Files{"recipe.json": r})
}
