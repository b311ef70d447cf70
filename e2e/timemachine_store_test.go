package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// markedSandbox has noise on its disk, and other noise in a process's memory alone.
// A marker is a piece of that, which compression would leave as it is.
type markedSandbox struct {
	*stack.Sandbox
	s             *stack.Stack
	onDisk, inRAM string
	noise         []byte
}

func newMarkedSandbox(t *testing.T, s *stack.Stack) *markedSandbox {
	m := &markedSandbox{Sandbox: s.Sandbox(t), s: s, noise: make([]byte, 128<<10)}
	rand.Read(m.noise)
	m.onDisk, m.inRAM = string(m.noise[20000:20032]), string(m.noise[90000:90032])
	const script = `head -c 64K > noise; cat > /dev/shm/noise; sync; setsid sleep infinity <&- &>/dev/null & echo $! > pid`
	if result := s.RunInput(t, bytes.NewReader(m.noise), "yurt", "exec", m.ID, "--", "bash", "-c", script); result.Code != 0 {
		t.Fatal(result)
	}
	return m
}

// wantIntact checks the noise and the process in the sandbox itself, or in a fork of it.
func (m *markedSandbox) wantIntact(t *testing.T, id string) {
	t.Helper()
	result := m.s.Run(t, "yurt", "exec", id, "--", "bash", "-c", `kill -0 $(<pid) && cat noise /dev/shm/noise`)
	if result.Stdout != string(m.noise) {
		t.Fatalf("sandbox %s has lost its process or its files: status %d, %s", id, result.Code, result.Stderr)
	}
}

func (m *markedSandbox) state(t *testing.T) string {
	t.Helper()
	var details struct{ State string }
	if err := json.Unmarshal([]byte(m.s.Must(t, "yurt", "inspect", "--json", m.ID)), &details); err != nil {
		t.Fatal(err)
	}
	return details.State
}

// wantOnNode is the control of wantNowhere.
func (m *markedSandbox) wantOnNode(t *testing.T) {
	t.Helper()
	dir := filepath.Join(m.s.DataDir, "node", "sandboxes")
	m.s.Must(t, "sync", "--file-system", dir)
	found := searchFiles(t, m.s.DataDir, m.onDisk)[m.onDisk]
	// Where the directory is a mounted image, deleting a file is not enough to take the marker out of that.
	if _, noImage := os.Stat(dir + ".xfs"); len(found) == 0 || noImage == nil && !slices.Contains(found, dir+".xfs") {
		t.Errorf("the search finds the marker of a running sandbox only in %v", found)
	}
}

// wantNowhere searches all files of the node, the store, Nomad and Vault, and the image of the sandboxes' file system.
func (m *markedSandbox) wantNowhere(t *testing.T) {
	t.Helper()
	for _, files := range searchFiles(t, m.s.DataDir, m.onDisk, m.inRAM) {
		t.Errorf("a marker of the paused sandbox is in %v", files)
	}
}

// cachedPacks lists what the node's cache has of the tenant.
func cachedPacks(s *stack.Stack) []string {
	found, _ := filepath.Glob(filepath.Join(s.DataDir, "node", "cache", s.Tenant+"@*"))
	return found
}

func wipeCache(t testing.TB, s *stack.Stack) {
	t.Helper()
	if len(cachedPacks(s)) == 0 {
		t.Fatal("the node has cached nothing")
	}
	if err := os.RemoveAll(filepath.Join(s.DataDir, "node", "cache")); err != nil {
		t.Fatal(err)
	}
}

func wantYurtToFail(t *testing.T, s *stack.Stack, text string, args ...string) {
	t.Helper()
	if result := s.Run(t, "yurt", args...); result.Code == 0 || !strings.Contains(result.Stderr, text) {
		t.Errorf("yurt %q should fail with %q: %s", args, text, result)
	}
}

func TestStoreInADirectory(t *testing.T) {
	stack.Require(t)
	t.Parallel()
	s := stack.Start(t, stack.Options{Template: "slim"})
	m := newMarkedSandbox(t, s)
	older := s.Must(t, "yurt", "snapshot", m.ID, "--name", "older")

	t.Run("the record names the data key that tells this store from another", func(t *testing.T) {
		record, _, err := s.Nomad.Variables().Read("yurt/sandboxes/"+m.ID, nil)
		if err != nil {
			t.Fatal(err)
		}
		if key := filepath.Base(storedObjects(s, "keys", "*")[0]); !strings.Contains(record.Items["value"], `"data_key":"`+key+`"`) {
			t.Errorf("the store has the key %s, and the record is %s", key, record.Items)
		}
	})

	t.Run("a failed pause leaves the sandbox running", func(t *testing.T) {
		// By the time that the manifest cannot be written, the VM has been frozen and its data uploaded.
		folder := filepath.Join(s.DataDir, "store", s.Tenant, "snapshots")
		if err := errors.Join(os.Rename(folder, folder+".away"), os.WriteFile(folder, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
		wantYurtToFail(t, s, "store is not available", "pause", m.ID)
		if err := errors.Join(os.Remove(folder), os.Rename(folder+".away", folder)); err != nil {
			t.Fatal(err)
		}
		m.wantIntact(t, m.ID)
	})

	t.Run("nothing is in clear once it is paused", func(t *testing.T) {
		m.wantOnNode(t)
		s.Must(t, "yurt", "pause", m.ID)
		m.wantNowhere(t)
	})

	t.Run("it resumes with the cache wiped", func(t *testing.T) {
		wipeCache(t, s)
		s.Must(t, "yurt", "resume", m.ID)
		m.wantIntact(t, m.ID)
	})

	t.Run("damage names the snapshot, and an older one restores", func(t *testing.T) {
		before := storedObjects(s, "packs", "*")
		newer := s.Must(t, "yurt", "snapshot", m.ID, "--name", "newer")
		pack := slices.DeleteFunc(storedObjects(s, "packs", "*"), func(name string) bool { return slices.Contains(before, name) })[0]
		wipeCache(t, s)

		flipBit(t, pack, -1)
		wantYurtToFail(t, s, "snapshot "+newer+" is damaged", "rewind", m.ID, "--to", "newer")
		m.wantIntact(t, m.ID)
		if err := os.Remove(pack); err != nil {
			t.Fatal(err)
		}
		wantYurtToFail(t, s, "snapshot "+newer+" is damaged (the store lacks", "fork", "newer")
		flipBit(t, storedObjects(s, "snapshots", newer)[0], 20)
		wantYurtToFail(t, s, "snapshot "+newer+" is damaged", "fork", "newer")
		s.Must(t, "yurt", "snapshot", "rm", newer)

		m.wantIntact(t, s.Must(t, "yurt", "fork", older))
	})

	t.Run("a pause does not build on the pack that the store has lost", func(t *testing.T) {
		s.Must(t, "yurt", "pause", m.ID)
		wipeCache(t, s)
		s.Must(t, "yurt", "resume", m.ID)
		m.wantIntact(t, m.ID)

		// This time the head's manifest is whole.
		before := storedObjects(s, "packs", "*")
		s.Must(t, "yurt", "snapshot", m.ID)
		for _, pack := range storedObjects(s, "packs", "*") {
			if !slices.Contains(before, pack) {
				if err := os.Remove(pack); err != nil {
					t.Fatal(err)
				}
			}
		}
		s.Must(t, "yurt", "pause", m.ID)
		wipeCache(t, s)
		s.Must(t, "yurt", "resume", m.ID)
		m.wantIntact(t, m.ID)
	})
}

// flipBit counts a negative offset from the end.
func flipBit(t *testing.T, path string, offset int) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err == nil {
		data[(offset+len(data))%len(data)] ^= 1
		err = os.WriteFile(path, data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}
