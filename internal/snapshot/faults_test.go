package snapshot

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/needs"
)

// mishap is what becomes of each call from the chosen one, which is first, to the end of its step.
type mishap struct {
	name string
	// fatal ends the process, with all that it remembers.
	fatal bool
	fails func(first bool, verb string, apply func()) error
}

var errNoReply = errors.New("no reply")

var mishaps = []mishap{
	{"crash", true, func(bool, string, func()) error { return errNoReply }},
	{"store down", false, func(bool, string, func()) error { return syscall.ECONNREFUSED }},
	{"disk full", false, func(_ bool, verb string, apply func()) error {
		if verb == "put" {
			return syscall.ENOSPC
		}
		apply()
		return nil
	}},
	{"fails yet lands", false, func(first bool, _ string, apply func()) error {
		if apply(); first {
			return errNoReply
		}
		return nil
	}},
}

// story uses every call that writes. Each step is repeated until it succeeds, as its caller would.
type story struct {
	*rig
	node  *process
	vm    *vm
	acked map[string]state
	order []string
}

func (s *story) steps() []func() error {
	ctx := s.Context()
	save := func() error {
		id, err := s.vm.scribble(10).keep(ctx, s.acked)
		if err == nil {
			s.order = append(s.order, id)
		}
		return err
	}
	drop := func(i int) func() error {
		return func() error { delete(s.acked, s.order[i]); return s.node.Delete(ctx, s.order[i]) }
	}
	collect := func() error { _, err := s.node.Collect(ctx, time.Now(), everybody); return err }
	return []func() error{
		func() error { return s.node.ring.Check(ctx, s.vault) },
		func() error {
			_, err := s.vm.scribble(10).save(ctx, Info{Kind: Base, ID: BaseID("0123abcd")})
			return err
		},
		save,
		func() error { return s.node.SetName(ctx, "first", s.order[0]) },
		save, drop(0), save, collect,
		func() error { s.vault.version.Add(1); _, err := s.node.ring.Rewrap(ctx, s.vault); return err },
		func() error { return s.node.MarkPaused(ctx, s.vm.sandbox, lifecycle.Pause{Snapshot: s.order[2]}) },
		func() error { return s.vm.Close(ctx) },
		func() error {
			if _, err := s.vm.Load(ctx, s.order[1]); err != nil {
				return err
			}
			return s.vm.fill(ctx)
		},
		drop(1), collect, save,
	}
}

// tell runs the story with a mishap at one call, and reports whether the story has that many.
func tell(t *testing.T, m mishap, at int) (happened bool) {
	r := newRig(t)
	s := &story{rig: r, node: r.process(), acked: map[string]state{}}
	s.vm = s.node.boot(1)
	var mu sync.Mutex
	var calls int
	var over bool
	intercept := func(verb, _ string, apply func()) error {
		mu.Lock()
		defer mu.Unlock()
		if calls++; calls < at || over {
			apply()
			return nil
		}
		happened = true
		return m.fails(calls == at, verb, apply)
	}
	s.node.link.intercept = intercept
	for i, step := range s.steps() {
		head := s.vm.Head()
		err := step()
		if over = happened; err == nil {
			continue
		}
		if fault.CodeOf(err) != fault.Unavailable {
			t.Fatalf("step %d failed with %v, which does not say that the store is away", i, err)
		}
		if now := s.vm.Head(); now != head && now != nil && now.ID != s.order[1] {
			t.Fatalf("step %d failed, and moved the head", i)
		}
		s.check()
		if m.fatal {
			s.restart()
		}
		ok(t, step())
	}
	s.check()
	r.wantNoGarbage()
	return happened
}

func (s *story) restart() {
	old := s.vm.Lineage
	s.node = s.process()
	s.vm.Lineage = s.node.boot(1).Lineage
	if s.vm.hold = old.hold; old.Head() != nil {
		must(s.vm.Load(s.Context(), old.Head().ID))(s.T)
	}
}

// check collects, and then wants each acknowledged snapshot, and any other that shows, to be whole.
func (s *story) check() {
	s.collect(0, everybody)
	s.wantRestores(s.acked)
	node := s.process()
	for _, info := range must(node.List(s.Context(), ""))(s.T) {
		if s.acked[info.ID] == nil {
			must(node.restore(s.Context(), info.ID))(s.T)
		}
	}
}

func TestNoFaultLosesAnAcknowledgedSnapshot(t *testing.T) {
	needs.Long(t, "fails each write in turn, which takes a minute under -race")
	t.Parallel()
	for _, m := range mishaps {
		t.Run(m.name, func(t *testing.T) {
			at := 1
			for happened := true; happened; at++ {
				happened = false
				t.Run(fmt.Sprint("at call ", at), func(t *testing.T) { happened = tell(t, m, at) })
			}
			t.Logf("tried %d calls", at-2)
		})
	}
}

func TestHoldThatLandsLateProtectsLaterSaves(t *testing.T) {
	r, saved := newRig(t), map[string]state{}
	node := r.process()
	v := node.boot(1)
	var late func()
	node.link.intercept = func(_, key string, apply func()) error {
		switch {
		case strings.Contains(key, holdsFolder) && late == nil:
			late = apply
			return errNoReply
		case strings.Contains(key, manifestsFolder):
			late()
			r.collect(0, everybody)
		}
		apply()
		return nil
	}
	_, err := v.scribble(20).keep(t.Context(), saved)
	wantFault(t, err, fault.Unavailable, "not available")
	must(v.keep(t.Context(), saved))(t)
	r.wantRestores(saved)
}

func TestNodeWithAFullDiskStillSaves(t *testing.T) {
	r, saved := newRig(t), map[string]state{}
	node := r.process()
	ok(t, os.WriteFile(node.cache.dir, nil, 0o600)) // so that nothing can be written below it
	v := node.boot(1)
	must(v.scribble(20).keep(t.Context(), saved))(t)
	id := must(v.scribble(20).keep(t.Context(), saved))(t)
	r.wantRestores(saved)
	_, err := node.restore(t.Context(), id)
	wantFault(t, err, fault.Unavailable, "its disk may be full")
}

func TestFailedCaptureLeavesTheHead(t *testing.T) {
	r, saved := newRig(t), map[string]state{}
	v := r.process().boot(1)
	id := must(v.scribble(20).keep(t.Context(), saved))(t)
	size := int64(len(v.state[Memory]))
	for what, change := range map[string]Change{
		"input/output error": {Layer: Memory, Size: size, Runs: func(write func(int64, []byte) error) error {
			return errors.Join(write(0, v.state[Memory]), syscall.EIO)
		}},
		"out of order": {Layer: Memory, Size: size, Runs: func(write func(int64, []byte) error) error {
			return errors.Join(write(page, []byte{1}), write(0, []byte{1}))
		}},
		"past the end": {Layer: Memory, Size: size, Runs: func(write func(int64, []byte) error) error { return write(size, []byte{1}) }},
		"and had":      {Layer: Memory, Size: size + page},
	} {
		if m, err := v.Save(t.Context(), Info{Kind: Manual}, nil, change); m != nil || !strings.Contains(fmt.Sprint(err), what) || v.Head().ID != id {
			t.Errorf("got %v, want %q and the same head", err, what)
		}
	}
	must(v.scribble(5).keep(t.Context(), saved))(t)
	r.wantRestores(saved)
	if listed := must(v.repo.Snapshots.List(t.Context(), ""))(t); len(listed) != 2 {
		t.Errorf("the store lists %v", ids(listed))
	}
}
