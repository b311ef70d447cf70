package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// checkFoundNowhere searches everything that a guest, Nomad and the logs hold for the values.
// Each search has a control: a text that is there, which it must find.
func checkFoundNowhere(t *testing.T, s *stack.Stack, box *stack.Sandbox, values ...string) {
	var forms []string
	for _, value := range values {
		forms = append(forms, value)
		for skip := range 3 {
			forms = append(forms, base64.RawStdEncoding.EncodeToString([]byte(value[skip:]))[:32])
		}
	}
	check := func(where string, found map[string][]string, controls map[string]string) {
		for _, form := range forms {
			if found[form] != nil {
				t.Errorf("%s: %q is in %v", where, form, found[form])
			}
		}
		for text, place := range controls {
			if !slices.ContainsFunc(found[text], func(name string) bool { return strings.Contains(name, place) }) {
				t.Errorf("%s: the control %q should be in %q, and is in %v", where, text, place, found[text])
			}
		}
	}

	// The guest puts the marker together, so it is whole only in there.
	half := rand.Text()
	marker := half + half
	environments := box.Sh(t, fmt.Sprintf(`half=%s; echo $half$half > ~/marker; sync; sudo sh -c 'cat /proc/[0-9]*/environ 2>/dev/null; true'; env`, half))
	found := map[string][]string{}
	search(found, "environment", strings.NewReader(environments), append(forms, "API_KEY=yurt-placeholder-"))
	check("environment", found, map[string]string{"API_KEY=yurt-placeholder-": ""})

	check("memory", searchMemory(t, vmmProcessOf(t, box.ID), append(forms, marker)...), map[string]string{marker: ""})

	controls := map[string]string{marker: box.ID, "/dispatch-": "raft.db", box.ID: "raft.db", "yurt_egress": "state.db", "driver=yurt": "nomad-client.log", `"secrets":["bearer"]`: box.ID}
	wanted := forms
	for text := range controls {
		wanted = append(wanted, text)
	}
	check("the data directory", searchFiles(t, s.DataDir, wanted...), controls)
}

// search adds name to found for each of the texts that r holds.
func search(found map[string][]string, name string, r io.Reader, texts []string) {
	const overlap = 256 // longer than any text
	window, zeros := make([]byte, overlap+1<<18), make([]byte, overlap+1<<18)
	for {
		n, err := io.ReadFull(r, window[overlap:])
		if part := window[:overlap+n]; !bytes.Equal(part, zeros[:len(part)]) {
			for _, text := range texts {
				if !slices.Contains(found[text], name) && bytes.Contains(part, []byte(text)) {
					found[text] = append(found[text], name)
				}
			}
		}
		if err != nil {
			return
		}
		copy(window, window[n:])
	}
}

// searchFiles returns the files below dir that hold each text. It skips the holes of sparse disks.
func searchFiles(t *testing.T, dir string, texts ...string) map[string][]string {
	t.Helper()
	found := map[string][]string{}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			err = searchFile(found, path, texts)
		}
		if errors.Is(err, fs.ErrNotExist) { // the stack is running
			return nil
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func searchFile(found map[string][]string, path string, texts []string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || errors.Is(err, unix.ESPIPE) { // no more data, or a namespace
			return nil
		}
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if err != nil {
			return err
		}
		search(found, path, io.NewSectionReader(file, start, end-start), texts)
	}
}

// searchMemory returns the writable mappings of a process that hold each text.
func searchMemory(t *testing.T, proc string, texts ...string) map[string][]string {
	t.Helper()
	maps, err := os.ReadFile(filepath.Join(proc, "maps"))
	if err != nil {
		t.Fatal(err)
	}
	memory, err := os.Open(filepath.Join(proc, "mem"))
	if err != nil {
		t.Fatal(err)
	}
	defer memory.Close()
	found := map[string][]string{}
	for line := range strings.Lines(string(maps)) {
		var start, end int64
		var mode string
		if _, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &mode); err == nil && strings.HasPrefix(mode, "rw") {
			search(found, line, io.NewSectionReader(memory, start, end-start), texts)
		}
	}
	return found
}

// vmmProcessOf returns the /proc directory of a sandbox's VMM.
func vmmProcessOf(t *testing.T, id string) string {
	t.Helper()
	procs, _ := filepath.Glob("/proc/[0-9]*")
	for _, proc := range procs {
		program, _ := os.Readlink(filepath.Join(proc, "exe"))
		groups, _ := os.ReadFile(filepath.Join(proc, "cgroup"))
		if strings.Contains(filepath.Base(program), stack.VMM()) && bytes.Contains(groups, []byte(id)) {
			return proc
		}
	}
	t.Fatalf("sandbox %s has no VMM process", id)
	return ""
}
