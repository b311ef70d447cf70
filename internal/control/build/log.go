package build

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// The limits of what a build's commands print. Beyond the first two, only the last lines of a step are kept, for its failure.
const (
	maxOutputBytes = 4 << 20
	maxOutputLines = 20_000
	maxLineBytes   = 2 << 10
	tailLines      = 20

	flushEvery = 250 * time.Millisecond
)

var terminalCodes = regexp.MustCompile(`\x1b\[[0-9;?]*[ -/]*[@-~]`)

type buildLog struct {
	safe  *snapshot.Safe
	build string

	mu           sync.Mutex
	entries      []snapshot.LogEntry
	step         int
	last         []string
	bytes, lines int
	full         bool
}

// enter begins a step, or with 0 ends the last.
func (l *buildLog) enter(step int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.step, l.last = step, nil
}

func (l *buildLog) tail() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.last)
}

func (l *buildLog) say(level, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(snapshot.LogEntry{Level: level, Message: printable(fmt.Sprintf(format, args...))})
}

func (l *buildLog) add(entry snapshot.LogEntry) {
	entry.Time, entry.Step = time.Now().UTC(), l.step
	l.entries = append(l.entries, entry)
}

// printable leaves nothing that could steer the terminal which shows the log.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' {
			return ' '
		}
		return r
	}, terminalCodes.ReplaceAllString(text, ""))
}

func (l *buildLog) print(raw []byte) {
	// Of a line that a progress bar has drawn again and again, the last form counts.
	raw = bytes.TrimRight(raw, "\r")
	line := printable(string(raw[bytes.LastIndexByte(raw, '\r')+1:]))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last = append(l.last[max(0, len(l.last)-tailLines+1):], line)
	if l.full {
		return
	}
	l.bytes, l.lines = l.bytes+len(line), l.lines+1
	if l.full = l.bytes > maxOutputBytes || l.lines > maxOutputLines; l.full {
		l.add(snapshot.LogEntry{Level: "warn", Message: "The steps have printed too much; the rest of their output is left out"})
	} else {
		l.add(snapshot.LogEntry{Level: "info", Output: true, Message: line})
	}
}

// output returns a writer for one stream of a command. Close ends its last line.
func (l *buildLog) output() io.WriteCloser { return &lineWriter{print: l.print} }

type lineWriter struct {
	print func([]byte)
	line  []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	for _, c := range data {
		if c == '\n' || len(w.line) == maxLineBytes {
			w.print(w.line)
			w.line = w.line[:0]
		}
		if c != '\n' {
			w.line = append(w.line, c)
		}
	}
	return len(data), nil
}

func (w *lineWriter) Close() error {
	if len(w.line) > 0 {
		w.print(w.line)
	}
	return nil
}

func (l *buildLog) all() []snapshot.LogEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries // which only grow
}

// stream stores new entries until ctx ends. It slows down as it goes, so that a long build's log stays few objects.
func (l *buildLog) stream(ctx context.Context) {
	stored, pieces := 0, 0
	for wait.For(ctx, max(flushEvery, time.Duration(pieces)*flushEvery/25)) == nil {
		// Do not cancel the write with ctx: it could still land, after close has stored the whole log.
		writing, cancel := context.WithTimeout(context.WithoutCancel(ctx), spec.FinishTimeout)
		if all := l.all(); len(all) > stored && l.safe.AppendLog(writing, l.build, stored, all[stored:]) == nil {
			stored, pieces = len(all), pieces+1
		}
		cancel()
	}
}

func (l *buildLog) close(ctx context.Context) error { return l.safe.CloseLog(ctx, l.build, l.all()) }
