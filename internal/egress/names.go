package egress

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
)

const (
	maxNames = 4096
	// maxNamesBytes has room for twice maxNames of the longest names.
	maxNamesBytes = 3 << 20
	namesFile     = "dns-names"
	namesHeader   = "yurt-names 1\n"
)

// nameTable remembers which name each stand-in address was given out for. When it is full the oldest name goes.
// Addresses are used in turn, so one that a guest kept too long is unknown, and not another name's.
//
// Its file is a header and then a line of "SERIAL NAME" for each name given out.
type nameTable struct {
	file *os.File

	mu      sync.Mutex
	serials map[string]uint64
	names   map[uint32]string // by place
	next    uint64
	lines   int
	size    int64
}

func openNameTable(file *os.File) (*nameTable, error) {
	t := &nameTable{file: file, serials: map[string]uint64{}, names: map[uint32]string{}}
	stored, err := io.ReadAll(io.NewSectionReader(file, 0, maxNamesBytes))
	if err != nil || len(stored) == 0 {
		return t, err
	}
	lines, ok := strings.CutPrefix(string(stored), namesHeader)
	if !ok {
		return nil, fmt.Errorf("%s is not in the format %q", namesFile, strings.TrimSpace(namesHeader))
	}
	for line := range strings.Lines(lines) {
		var serial uint64
		var name string
		// Serials only rise. Lower ones are the old end of a file that was being written anew.
		if _, err := fmt.Sscan(line, &serial, &name); err == nil && serial >= t.next && strings.HasSuffix(line, "\n") {
			t.remember(serial, name)
		}
	}
	return t, nil
}

func (t *nameTable) remember(serial uint64, name string) {
	if serial >= maxNames {
		oldest := placeOfSerial(serial - maxNames)
		delete(t.serials, t.names[oldest])
		delete(t.names, oldest)
	}
	t.serials[name], t.names[placeOfSerial(serial)], t.next = serial, name, serial+1
}

// address returns a name's stand-in, which is on disk before the guest learns of it.
func (t *nameTable) address(m *policy.Matcher, name string) (netip.Addr, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.serials[name]; !known {
		if err := t.store(t.next, name); err != nil {
			t.lines = 0
			return netip.Addr{}, err
		}
		t.remember(t.next, name)
	}
	return standIn(m, placeOfSerial(t.serials[name])), nil
}

// store appends a line. It first writes the file anew if it has grown long, or may end in half a line.
func (t *nameTable) store(serial uint64, name string) error {
	if t.lines == 0 || t.lines >= 2*maxNames {
		text := []byte(namesHeader)
		for _, kept := range slices.Sorted(maps.Values(t.serials)) {
			text = fmt.Appendln(text, kept, t.names[placeOfSerial(kept)])
		}
		if _, err := t.file.WriteAt(text, 0); err != nil {
			return err
		}
		if err := t.file.Truncate(int64(len(text))); err != nil {
			return err
		}
		t.lines, t.size = len(t.serials), int64(len(text))
	}
	n, err := t.file.WriteAt(fmt.Appendln(nil, serial, name), t.size)
	t.lines, t.size = t.lines+1, t.size+int64(n)
	return err
}

func (t *nameTable) name(m *policy.Matcher, addr netip.Addr) (name string, known bool) {
	if !isStandIn(m, addr) {
		return "", false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	name, known = t.names[placeOfAddress(addr)]
	return name, known
}

// Names returns the stand-in addresses that the guest of the gateway with stateDir has been given.
// A snapshot of the guest must carry them, since its programs remember what they looked up.
func Names(stateDir string) (string, error) {
	file, err := os.Open(filepath.Join(stateDir, namesFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxNamesBytes))
	return string(text), err
}

// RestoreNames hands what Names returned to the gateway that will open with stateDir.
func RestoreNames(stateDir, names string) error {
	if names == "" {
		return nil
	}
	return os.WriteFile(filepath.Join(stateDir, namesFile), []byte(names), 0o600)
}
