package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"
)

// ErrFull means that the log has no room for a decision.
var ErrFull = errors.New("the sandbox's audit log is full")

const (
	// RuleFull is the rule of the line which says that the log has filled up, and of the counters that follow.
	RuleFull = "yurt:audit-limit"
	// RuleGap is the rule of a line which says that the logs of some nodes may be missing.
	RuleGap = "yurt:audit-gap"
)

// Retention is how long a node keeps the log of a sandbox that it no longer runs.
const Retention = 24 * time.Hour

// Writer appends one sandbox's decisions to a file of bounded size, and only counts those for which
// it has no room. It never rotates, since a guest could then push its past out of the log.
// The last quarter is kept for injections, so that a noisy guest can still use its credentials.
type Writer struct {
	sandbox string
	limit   int64

	mu       sync.Mutex
	file     *os.File
	size     int64
	dropping bool
	sent     Outbound

	// Each Writer begins counters of its own, so that none spans two VMs of the sandbox.
	counters                    map[counterKey]*counter
	unsaved                     map[*counter]bool
	sentCounters, otherCounters int
}

// Start is when a sandbox's present VM began, and what the sandbox had sent by then, on any node.
type Start struct {
	Time time.Time
	Sent Outbound
}

// Continue goes on with the log in file, which holds at most limit bytes besides one notice and the counters.
// It counts what an earlier process wrote for the VM that began at start. If it succeeds, the file is the Writer's to close.
func Continue(file *os.File, sandbox string, limit int64, start Start) (*Writer, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	size, err := endOfLastLine(file)
	if err != nil {
		return nil, err
	}
	w := &Writer{
		sandbox: sandbox, limit: limit, file: file, size: size, sent: sum(file, info, start),
		counters: map[counterKey]*counter{}, unsaved: map[*counter]bool{},
	}
	w.dropping = size > w.commonLimit()
	if size != info.Size() {
		if err := file.Truncate(size); err != nil {
			return nil, err
		}
	}
	return w, nil
}

// Sum returns what the log at path says that the sandbox has sent. It changes nothing, so a Writer may have the file.
func Sum(path string, start Start) Outbound {
	file, err := os.Open(path)
	var info fs.FileInfo
	if err == nil {
		defer file.Close()
		info, err = file.Stat()
	}
	if err == nil {
		return sum(file, info, start)
	}
	start.Sent.Version = outboundVersion
	if !errors.Is(err, fs.ErrNotExist) {
		start.Sent.Gaps++
	}
	return start.Sent
}

func sum(file *os.File, info fs.FileInfo, start Start) Outbound {
	sent := start.Sent.clone()
	sent.Version = outboundVersion
	// A resume need not wait while an earlier VM's lines are read. The margin is for file systems with coarse times.
	if !info.ModTime().After(start.Time.Add(-2 * time.Second)) {
		return sent
	}
	err := each(io.NewSectionReader(file, 0, info.Size()), func(d Decision) {
		if !d.Time.Before(start.Time) {
			sent.add(d)
		}
	})
	if err != nil { // a damaged log must not cost the sandbox its network
		sent.Gaps++
	}
	return sent
}

// endOfLastLine finds where to go on after a crash that left half a line.
func endOfLastLine(file *os.File) (int64, error) {
	end, err := file.Seek(0, io.SeekEnd)
	for block := make([]byte, 4096); err == nil && end > 0; {
		start := max(0, end-int64(len(block)))
		if _, err = file.ReadAt(block[:end-start], start); err != nil {
			break
		}
		if i := bytes.LastIndexByte(block[:end-start], '\n'); i >= 0 {
			return start + int64(i) + 1, nil
		}
		end = start
	}
	return 0, err
}

func (w *Writer) commonLimit() int64 { return w.limit / 4 * 3 }

// Write stamps and appends a decision, or counts it and returns why it has no line.
// After an error, an injection must not go ahead, and so that is not counted.
func (w *Writer) Write(d Decision) error {
	d = w.stamped(d.tamed())
	line, injection := encode(d), len(d.Secrets) > 0 && d.Verdict == Allow
	w.mu.Lock()
	defer w.mu.Unlock()
	err := w.admit(line, injection)
	if err == nil || !injection {
		w.sent.add(d)
	}
	if err != nil && !injection {
		return errors.Join(err, w.count(d))
	}
	_ = w.saveCounters() // the decision is on file, or was not carried out
	return err
}

// admit appends a line if the log has room for its kind.
func (w *Writer) admit(line []byte, injection bool) error {
	if !w.dropping && w.size+int64(len(line)) > w.commonLimit() {
		notice := w.stamped(Decision{Verdict: Failed, Rule: RuleFull,
			Reason: "the log is nearly full: from here only injections are listed, and refused once it is full; the rest is counted by host"})
		if err := w.append(encode(notice)); err != nil {
			return err
		}
		w.dropping = true
	}
	if w.dropping && (!injection || w.size+int64(len(line)) > w.limit) {
		return ErrFull
	}
	return w.append(line)
}

func (w *Writer) stamped(d Decision) Decision {
	d.Version, d.Time, d.Sandbox = Version, time.Now().UTC(), w.sandbox
	return d
}

func encode(d Decision) []byte {
	line, _ := json.Marshal(d) // strings, numbers and the present time always encode
	return append(line, '\n')
}

// Sent returns all that the sandbox has sent, whether or not the log had room for it.
func (w *Writer) Sent() Outbound {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.sent.clone()
}

// append writes at the known end, so that the next line overwrites one that a full disk cut short.
func (w *Writer) append(line []byte) error {
	if _, err := w.file.WriteAt(line, w.size); err != nil {
		return err
	}
	w.size += int64(len(line))
	return nil
}

func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return errors.Join(w.saveCounters(), w.file.Close())
}

// Read returns the decisions in the log at path, oldest first. A missing log is an empty one.
func Read(path string) ([]Decision, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	return Decode(file)
}

// Decode reads a log to its end, less a last line that is still being written.
func Decode(log io.Reader) (decisions []Decision, err error) {
	if err := each(log, func(d Decision) { decisions = append(decisions, d) }); err != nil {
		return nil, err
	}
	return decisions, nil
}

func each(log io.Reader, visit func(Decision)) error {
	lines := bufio.NewReader(log)
	for number, size := 1, 0; ; number++ {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var d Decision
		if err := json.Unmarshal(line, &d); err != nil {
			return fmt.Errorf("audit line %d: %w", number, err)
		}
		if d.Version != Version {
			return fmt.Errorf("audit line %d has format %d, and this yurt reads format %d", number, d.Version, Version)
		}
		if size += len(line); number > shortLines+size/minLine {
			return fmt.Errorf("the audit lines up to %d are too short to be decisions", number)
		}
		visit(d.Bounded())
	}
}
