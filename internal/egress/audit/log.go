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

// RuleFull is the rule of the line which says that later decisions are missing.
const RuleFull = "yurt:audit-limit"

// Writer appends one sandbox's decisions to a file of bounded size. It never rotates, since a guest
// could then push its past out of the log. The last quarter is kept for injections, so that
// a noisy guest can still use its credentials.
type Writer struct {
	sandbox string
	limit   int64

	mu       sync.Mutex
	file     *os.File
	size     int64
	dropping bool
}

// Open continues the log at path, which holds at most limit bytes and one closing notice.
func Open(path, sandbox string, limit int64) (*Writer, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	size, err := endOfLastLine(file)
	if err == nil {
		err = file.Truncate(size)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	w := &Writer{sandbox: sandbox, limit: limit, file: file, size: size}
	w.dropping = size > w.commonLimit()
	return w, nil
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

// Write stamps and appends a decision. After an error, an injection must not go ahead.
func (w *Writer) Write(d Decision) error {
	line, err := w.encode(d)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	injection := len(d.Secrets) > 0 && d.Verdict == Allow
	if !w.dropping && w.size+int64(len(line)) > w.commonLimit() {
		w.dropping = true
		notice, _ := w.encode(Decision{Verdict: Failed, Rule: RuleFull,
			Reason: "the log is nearly full: from here it holds only injections, and those are refused once it is full"})
		if err := w.append(notice); err != nil {
			return err
		}
	}
	if w.dropping && (!injection || w.size+int64(len(line)) > w.limit) {
		return ErrFull
	}
	return w.append(line)
}

func (w *Writer) encode(d Decision) ([]byte, error) {
	d.Version, d.Time, d.Sandbox = Version, time.Now().UTC(), w.sandbox
	line, err := json.Marshal(d.tamed())
	return append(line, '\n'), err
}

// append writes at the known end, so that the next line overwrites one that a full disk cut short.
func (w *Writer) append(line []byte) error {
	if _, err := w.file.WriteAt(line, w.size); err != nil {
		return err
	}
	w.size += int64(len(line))
	return nil
}

// Close closes the file.
func (w *Writer) Close() error { return w.file.Close() }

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
func Decode(log io.Reader) ([]Decision, error) {
	var decisions []Decision
	for lines := bufio.NewReader(log); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return decisions, nil
		} else if err != nil {
			return nil, err
		}
		var d Decision
		if err := json.Unmarshal(line, &d); err != nil {
			return nil, fmt.Errorf("audit line %d: %w", len(decisions)+1, err)
		}
		if d.Version != Version {
			return nil, fmt.Errorf("audit line %d has format %d, and this yurt reads format %d", len(decisions)+1, d.Version, Version)
		}
		decisions = append(decisions, d)
	}
}
