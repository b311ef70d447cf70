package control

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// maxUnread is how far a stream may run ahead of the host before the task has to wait.
const maxUnread = 4 * guest.MaxTaskChunk

// output is what a task has written, and how it ended.
type output struct {
	stdout, stderr *stream

	mu      sync.Mutex
	changed sync.Cond
	exit    *guest.Exit
	// abandoned output is thrown away, since no host will come for it.
	abandoned bool
}

// stream is a window on one of the task's streams. Bytes in data are never overwritten, so replies may share them.
type stream struct {
	owner *output
	data  []byte
	start int64 // the offset of data[0]
	acked int64
}

func newOutput() *output {
	o := &output{}
	o.changed.L = &o.mu
	o.stdout, o.stderr = &stream{owner: o}, &stream{owner: o}
	return o
}

// Write waits while the host is too far behind.
func (s *stream) Write(p []byte) (int, error) {
	s.owner.mu.Lock()
	defer s.owner.mu.Unlock()
	for s.written()-s.acked >= maxUnread && !s.owner.abandoned {
		s.owner.changed.Wait()
	}
	if !s.owner.abandoned {
		s.data = append(s.data, p...)
		s.owner.changed.Broadcast()
	}
	return len(p), nil
}

func (s *stream) written() int64 { return s.start + int64(len(s.data)) }

// acknowledge lets go of what precedes offset, but for one chunk: a host that died
// may not have saved the offsets that it last sent.
func (s *stream) acknowledge(offset int64) {
	s.acked = max(s.acked, offset)
	if drop := s.acked - guest.MaxTaskChunk - s.start; drop > 0 {
		s.data, s.start = s.data[drop:], s.start+drop
	}
}

func (s *stream) check(offset int64) error {
	if offset < s.start || offset > s.written() {
		return fmt.Errorf("%w: offset %d is outside the kept output, %d to %d", errInvalid, offset, s.start, s.written())
	}
	return nil
}

func (s *stream) chunk(offset int64) (data []byte, last bool) {
	rest := s.data[offset-s.start:]
	return rest[:min(len(rest), guest.MaxTaskChunk)], len(rest) <= guest.MaxTaskChunk
}

// end follows the last Write.
func (o *output) end(exit guest.Exit) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.exit = &exit
	o.changed.Broadcast()
}

func (o *output) abandon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.abandoned = true
	o.changed.Broadcast()
}

// read acknowledges the offsets, and waits for output past them or for the end.
func (o *output) read(ctx context.Context, stdoutOffset, stderrOffset int64) (guest.TaskOutput, error) {
	defer context.AfterFunc(ctx, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.changed.Broadcast()
	})()
	o.mu.Lock()
	defer o.mu.Unlock()
	for first := true; ctx.Err() == nil; first = false {
		// Checked on every round, since another reader may have moved the windows.
		if err := cmp.Or(o.stdout.check(stdoutOffset), o.stderr.check(stderrOffset)); err != nil {
			return guest.TaskOutput{}, err
		}
		if first {
			o.stdout.acknowledge(stdoutOffset)
			o.stderr.acknowledge(stderrOffset)
			o.changed.Broadcast()
		}
		stdout, lastStdout := o.stdout.chunk(stdoutOffset)
		stderr, lastStderr := o.stderr.chunk(stderrOffset)
		result := guest.TaskOutput{Stdout: stdout, Stderr: stderr}
		if lastStdout && lastStderr {
			result.Exit = o.exit
		}
		if len(stdout)+len(stderr) > 0 || result.Exit != nil {
			return result, nil
		}
		o.changed.Wait()
	}
	return guest.TaskOutput{}, ctx.Err()
}
