package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// startSleeper leaves a process in a sandbox, and a file that is as yet only in the guest's memory.
const startSleeper = `setsid sleep 9999 >/dev/null 2>&1 </dev/null & echo precious >~/work`

// findSleeper prints the file, and how many such processes there are.
const findSleeper = `echo $(cat ~/work) $(pgrep -cx sleep)`

func wantSleeper(t testing.TB, s *stack.Stack, id, want string) {
	t.Helper()
	if got := s.Must(t, "yurt", "exec", id, "--", "sh", "-c", findSleeper); got != want {
		t.Errorf("sandbox %s has the file and the processes %q, want %q", id, got, want)
	}
}

func TestBootFromDisk(t *testing.T) {
	s := stack.Shared(t)
	r, box := newTravelRig(t, s), s.Sandbox(t)
	box.Sh(t, startSleeper)
	r.pause(box.ID)
	s.Must(t, "yurt", "resume", "--from-disk", box.ID)
	wantSleeper(t, s, box.ID, "precious 0")

	// A snapshot that is not kept has the disk as a power cut would. Here a directory's entries are on it, and their inodes are not.
	if got := box.Sh(t, `hostname; cd; mkdir torn; sync; touch torn/{1..300}; sync -d torn; `+startSleeper); got != box.ID {
		t.Errorf("its hostname is %q", got)
	}
	torn := s.Must(t, "yurt", "snapshot", box.ID)
	r.pause(box.ID)
	r.resume(box.ID, 1800)
	wantSleeper(t, s, box.ID, "precious 1")

	rescued := s.Sandbox(t, "--from", torn, "--from-disk", "--env", "GIVEN=anew")
	got := rescued.Sh(t, `cd; ls -l torn >/dev/null && touch torn/new && rm -r torn && echo $GIVEN $(hostname) $(cat /sys/fs/ext4/vdb/errors_count)`)
	if want := "anew " + rescued.ID + " 0"; got != want {
		t.Errorf("the variable, hostname and count of the disk's errors are %q, want %q", got, want)
	}
	_, err := r.api.Create(r.ctx(), model.CreateRequest{FromDisk: true}, "")
	r.wantError(err, "invalid_request", "only a snapshot")
}

// newerQEMU installs on a node a script that claims to be a later QEMU, and notes each VM that it starts.
func newerQEMU(t *testing.T, node *stack.Node) (dir, version string, started func(id string) bool) {
	program, err := exec.LookPath("qemu-system-x86_64")
	if err != nil {
		t.Fatal(err)
	}
	banner := stack.Capture(t, exec.Command(program, "--version")).Stdout
	version = regexp.MustCompile(`version (\d+)`).FindStringSubmatch(banner)[1] + ".99.0"
	log, aside := filepath.Join(t.TempDir(), "started"), filepath.Join(node.Dir, "vmm", ".new")
	dir = filepath.Join(node.Dir, "vmm", version)
	script := fmt.Sprintf("#!/bin/sh\n[ \"$1\" = --version ] && exec echo QEMU emulator version %s\necho \"$2\" >>%s\nexec %s \"$@\"\n", version, log, program)
	if err := errors.Join(os.MkdirAll(aside, 0o755), os.WriteFile(filepath.Join(aside, "qemu-system-x86_64"), []byte(script), 0o755), os.Rename(aside, dir)); err != nil {
		t.Fatal(err)
	}
	return dir, version, func(id string) bool {
		names, _ := os.ReadFile(log)
		return strings.Contains(string(names), id)
	}
}

func TestSlowVMMUpgradeStrandsNothing(t *testing.T) {
	stack.Slow(t)
	if stack.VMM() != "qemu" {
		t.Skip("a script cannot stand in for a second Firecracker, which runs in a jail")
	}
	r := travelRig{newPoolRig(t, stack.Options{Warm: 1, Template: "slim"})}
	s, node := r.stack, r.stack.Nodes[0]
	awaitAttribute := func(want func(versions []string) bool) {
		stack.Eventually(t, "the fingerprint to follow", func() error {
			info, _, err := s.Nomad.Nodes().Info(node.ID, nil)
			if err == nil && !want(strings.Split(info.Attributes["driver.yurt.vmm_versions"], ",")) {
				err = errors.New(info.Attributes["driver.yurt.vmm_versions"])
			}
			return err
		})
	}
	old := s.Sandbox(t)
	old.Sh(t, startSleeper)
	outdated := r.awaitWarm(1, "slim")[0]

	dir, version, startedByNewer := newerQEMU(t, node)
	stack.Eventually(t, "the warm slot to be replaced", func() error {
		if slot := r.awaitWarm(1, "slim")[0]; slot == outdated || !startedByNewer(slot) {
			return errors.New("it is of the old release")
		}
		return nil
	})
	awaitAttribute(func(versions []string) bool { return len(versions) == 2 && versions[0] == version })
	young := s.Sandbox(t)
	young.Sh(t, startSleeper)

	// Each is saved as of the release that runs it, and goes on there.
	for id, onNewer := range map[string]bool{old.ID: false, young.ID: true} {
		r.pause(id)
		before := node.VMs()
		r.resume(id, 1800)
		wantSleeper(t, s, id, "precious 1")
		saved, err := r.api.Snapshots(r.ctx(), model.ListSnapshotsParams{Sandbox: id})
		if r.check(err); strings.Contains(saved[0].Platform, ".99 on") != onNewer {
			t.Errorf("a sandbox that runs on the newer release (%t) was saved for %s", onNewer, saved[0].Platform)
		}
		onOlder := false
		for vm := range node.VMs() {
			onOlder = onOlder || before[vm] == nil && !startedByNewer(vm)
		}
		if onOlder == onNewer {
			t.Errorf("a sandbox that was saved for %s went on with the other release", saved[0].Platform)
		}
	}
	if listed := s.Must(t, "yurt", "snapshot", "list", "--unloadable", "-q"); listed != "" {
		t.Errorf("with both releases there, these are said to be unloadable: %s", listed)
	}

	// A VM outlives its release, and can still be saved.
	r.check(os.RemoveAll(dir))
	r.pause(young.ID)
	awaitAttribute(func(versions []string) bool { return !slices.Contains(versions, version) })
	listed := s.Must(t, "yurt", "snapshot", "list", "--unloadable", "-q")
	if !strings.Contains(listed, young.ID) || strings.Contains(listed, old.ID) {
		t.Errorf("the unloadable snapshots are %q, want those of %s", listed, young.ID)
	}
	if refused := s.Run(t, "yurt", "resume", young.ID); refused.Code == 0 || !strings.Contains(refused.Stderr, "--from-disk") {
		t.Errorf("a resume without its release: %s", refused)
	}
	s.Must(t, "yurt", "resume", "--from-disk", young.ID)
	wantSleeper(t, s, young.ID, "precious 0")
	wantSleeper(t, s, old.ID, "precious 1")
}
