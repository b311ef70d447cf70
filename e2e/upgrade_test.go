package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// oldestSupported is the first release, from which an upgrade is tested. YURT_TEST_OLD_BIN names other binaries in its place.
const oldestSupported = "28a3192"

const oldBinVar = "YURT_TEST_OLD_BIN"

func init() {
	stack.Prepare(prepareOldRelease, "TestSlowUpgradeKeepsSandboxesRunning", "TestSlowOldSnapshotsResume")
}

// prepareOldRelease builds the release's binaries, and has them build their own image, whose recipe is not today's.
func prepareOldRelease(runDir string) error {
	if os.Getenv(oldBinVar) != "" {
		return nil
	}
	tree := filepath.Join(runDir, "old-release")
	script := exec.Command("sh", "-ec", `mkdir -m 755 "$1"; cd "$1"
		git -c safe.directory='*' -C "$2" archive -o "$1/old.tar" "$3"
		tar -xf old.tar
		CGO_ENABLED=0 go build -buildvcs=false -o bin/ ./cmd/...
		bin/yurt dev --data-dir "$1/data" --vmm "$4" --template slim --warm 0 -- true
		rm -r data`, "sh", tree, stack.RepoPath(), oldestSupported, stack.VMM())
	if output, err := script.CombinedOutput(); err != nil {
		return fmt.Errorf("building commit %s, which needs the repository's history; or set %s: %w\n%s", oldestSupported, oldBinVar, err, output)
	}
	return os.Setenv(oldBinVar, filepath.Join(tree, "bin"))
}

// upgradeRig is a stack that the old `yurt dev` runs, with the old configuration, from binaries that are replaced under it.
type upgradeRig struct {
	testing.TB
	*stack.Stack
	bin string
}

func newUpgradeRig(t *testing.T, old string) upgradeRig {
	r := upgradeRig{t, &stack.Stack{DataDir: stack.NewDataDir(t, "")}, t.TempDir()}
	r.install(old, "yurt", "nomad-driver-yurt", "yurt-guest")
	dev := exec.Command(filepath.Join(r.bin, "yurt"), "dev", "--data-dir", r.DataDir, "--vmm", stack.VMM(), "--template", "slim", "--warm", "1")
	dev.Stderr = t.Output()
	if err := dev.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(dev.Process.Signal(syscall.SIGINT), dev.Wait()); err != nil {
			t.Errorf("yurt dev: %v", err)
		}
	})
	stack.Eventually(t, "the old yurt dev", func() error {
		vars, err := exec.Command(filepath.Join(old, "yurt"), "env", "--json", "--data-dir", r.DataDir).Output()
		return cmp.Or(err, json.Unmarshal(vars, &r.Vars))
	})
	r.Tenant = r.Vars["NOMAD_NAMESPACE"]
	return r
}

// install replaces programs by renaming, as a package manager does.
func (r upgradeRig) install(from string, names ...string) {
	for _, name := range names {
		program, err := os.ReadFile(filepath.Join(from, name))
		aside := filepath.Join(r.bin, ".new")
		if err = errors.Join(err, os.WriteFile(aside, program, 0o755), os.Rename(aside, filepath.Join(r.bin, name))); err != nil {
			r.Fatal(err)
		}
	}
}

// restart stops a part as a service manager does, and waits until the installed program runs as running.
func (r upgradeRig) restart(part, running stack.Part, program, id string) {
	if err := syscall.Kill(r.PID(r, part), syscall.SIGTERM); err != nil {
		r.Fatal(err)
	}
	stack.Eventually(r, "the new "+program+" to serve", func() error {
		if path, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", r.PID(r, running))); err != nil || strings.HasSuffix(path, "(deleted)") {
			return errors.Join(errors.New("the old one runs"), err)
		}
		if result := r.Run(r, "yurt", "exec", id, "--", "true"); result.Code != 0 {
			return errors.New(result.String())
		}
		return nil
	})
}

// updatePolicies does what `yurt install --update` does for the tenant.
func (r upgradeRig) updatePolicies() {
	r.Must(r, "yurt", "tenant", "create", "default", "--update")
}

func TestSlowUpgradeKeepsSandboxesRunning(t *testing.T) {
	stack.Slow(t)
	stack.Require(t)
	old, current := os.Getenv(oldBinVar), filepath.Dir(stack.Binary("yurt"))
	r := newUpgradeRig(t, old)
	running, paused, stranded, untouched := r.Sandbox(t), r.Sandbox(t, "--metadata", "made=before"), r.Sandbox(t), r.Sandbox(t)
	for _, box := range []*stack.Sandbox{running, paused, stranded, untouched} {
		box.Sh(t, startSleeper+"; sync")
	}
	unnamed, named := r.Must(t, "yurt", "snapshot", paused.ID), r.Must(t, "yurt", "snapshot", stranded.ID, "--name", "before")
	r.Must(t, "yurt", "template", "build", "tools", "--sandbox", stranded.ID)
	r.Must(t, "yurt", "template", "build", "shared-tools", "--sandbox", stranded.ID, "--shared")
	r.Must(t, "yurt", "pause", paused.ID, stranded.ID, untouched.ID)
	stored, events := r.Must(t, "yurt", "snapshot", "list", "--quiet"), r.Must(t, "yurt", "events", "--json")
	works := func(mix string) {
		t.Log(mix)
		wantSleeper(t, r.Stack, running.ID, "precious 1")
		r.Must(t, "yurt", "resume", paused.ID)
		wantSleeper(t, r.Stack, paused.ID, "precious 1")
		r.Must(t, "yurt", "pause", paused.ID)
		r.Must(t, "yurt", "run", "--", "true")
	}
	// The new sandbox must have the file and as many processes.
	starts := func(processes string, flags ...string) {
		box := r.Sandbox(t, flags...)
		wantSleeper(t, r.Stack, box.ID, "precious "+processes)
		r.Must(t, "yurt", "kill", box.ID)
	}

	r.install(current, "yurt")
	r.restart(stack.API, stack.API, "API", running.ID)
	works("the new API with the old plugin")

	r.install(current, "nomad-driver-yurt", "yurt-guest")
	r.restart(stack.NomadClient, stack.Plugin, "plugin", running.ID)
	works("both new")

	t.Log("All that the release stored opens.")
	now := r.Must(t, "yurt", "snapshot", "list", "--quiet")
	for id := range strings.FieldsSeq(stored) {
		if !strings.Contains(now, id) {
			t.Errorf("snapshot %s is gone; there are:\n%s", id, now)
		}
	}
	if listed := r.Must(t, "yurt", "list", "--metadata", "made=before"); !strings.Contains(listed, paused.ID) {
		t.Errorf("the list by metadata is:\n%s", listed)
	}
	if now := r.Must(t, "yurt", "events", "--json"); strings.Count(now, untouched.ID) < max(1, strings.Count(events, untouched.ID)) {
		t.Errorf("the events were\n%s\nand are\n%s", events, now)
	}
	if orphans := r.Must(t, "yurt", "store", "orphans", "--json"); orphans != "[]" {
		t.Errorf("there are orphans: %s", orphans)
	}
	r.Must(t, "yurt", "resume", untouched.ID)
	wantSleeper(t, r.Stack, untouched.ID, "precious 1")
	r.Must(t, "yurt", "kill", untouched.ID)
	r.Must(t, "yurt", "resume", "--from-disk", stranded.ID)
	wantSleeper(t, r.Stack, stranded.ID, "precious 0")
	r.Must(t, "yurt", "kill", stranded.ID)
	starts("1", "--from", unnamed)
	starts("1", "--from", "before")
	starts("0", "--from", named, "--from-disk")
	starts("0", "--template", "tools")
	r.updatePolicies()
	starts("0", "--template", "shared-tools")

	t.Log("The new plugin saves a VM that the old one started.")
	r.Must(t, "yurt", "pause", running.ID)
	r.Must(t, "yurt", "resume", running.ID)

	r.install(old, "yurt")
	r.restart(stack.API, stack.API, "API", running.ID)
	works("the old API with the new plugin")
}

// TestSlowOldSnapshotsResume is short enough for `make test-firecracker` to run in an emulated host.
func TestSlowOldSnapshotsResume(t *testing.T) {
	stack.Slow(t)
	stack.Require(t)
	r := newUpgradeRig(t, os.Getenv(oldBinVar))
	running, m := r.Sandbox(t), newMarkedSandbox(t, r.Stack)
	r.Must(t, "yurt", "snapshot", m.ID, "--name", "before")
	r.Must(t, "yurt", "pause", m.ID)

	r.install(filepath.Dir(stack.Binary("yurt")), "yurt", "nomad-driver-yurt", "yurt-guest")
	r.restart(stack.API, stack.API, "API", running.ID)
	r.restart(stack.NomadClient, stack.Plugin, "plugin", running.ID)
	wipeCache(t, r.Stack)

	r.Must(t, "yurt", "resume", m.ID)
	m.wantIntact(t, m.ID)
	for id := range strings.FieldsSeq(r.Must(t, "yurt", "fork", "before", "--count", "2")) {
		m.wantIntact(t, id)
		r.Must(t, "yurt", "kill", id)
	}

	t.Log("New snapshots build on the old one, and on a VM that the old plugin started.")
	r.Must(t, "yurt", "pause", m.ID, running.ID)
	r.Must(t, "yurt", "resume", m.ID)
	m.wantIntact(t, m.ID)
	r.Must(t, "yurt", "resume", running.ID)
	running.Sh(t, "true")
}
