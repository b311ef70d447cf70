package sandbox

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// Start begins a task's sandbox, whose Ready tells how that went. Its VMM runs as uid.
func Start(node *Shared, spec Spec, work Workload, uid int, announce Announcer) (*Sandbox, error) {
	if err := node.Space.Admit(0); err != nil {
		return nil, err
	}
	id := newID()
	s := assemble(node, Record{
		Version: recordVersion, ID: id, VM: id, MadeAt: time.Now(), Spec: spec, VMM: node.VMMName, UID: uid,
		Egress: spec.Egress, Lifecycle: spec.Lifecycle, GuestMiB: GuestMiB(spec.MemoryMB),
	})
	if s.st.identity == nil && (!spec.Lifecycle.IsZero() || spec.FromSnapshot != "" || spec.RecoverAfter > 0) {
		return nil, errNoIdentity
	}
	s.st.announce = announce
	if err := s.st.makeDir(); err != nil {
		return nil, err
	}
	s.begin(s.startSteps(work))
	return s, nil
}

func (st *state) makeDir() error {
	if err := errors.Join(os.Mkdir(st.dir, 0o700), st.record.save(st.dir)); err != nil {
		st.endLife()
		return errors.Join(err, os.RemoveAll(st.dir))
	}
	return nil
}

func (s *Sandbox) startSteps(work Workload) []step {
	l := s.newLaunch(work.Env, nil)
	find := []step{{"prepare the template", s.Builder.findTemplate}}
	start := []step{{"give way", s.Slot.yield}, {"restore the VM", l.restore}, {"give the guest its identity", l.prepareRestored}}
	if s.st.spec.FromSnapshot != "" {
		find = []step{{"fetch the snapshot", l.openSnapshot}, {"restore the gateway's names", l.restoreNames}}
		start = []step{{"resume the VM", l.startVM}, {"give the guest its identity", l.greetGuest}}
	}
	steps := slices.Concat(
		[]step{{"check the credentials", l.checkCredentials}, {"find the tenant's CA", l.findCA}, {"open the ports", s.Ports.listen}},
		find,
		[]step{{"look for a resume", s.Slot.skipVM}, {"make the network", l.createNetwork}, {"open the gateway", s.Egress.open}},
		start,
		[]step{{"copy local/ to the guest", s.Task.copyLocal}},
	)
	if s.st.spec.Pool != "" {
		keepWarm := func(ctx context.Context) error { return s.Slot.keepWarm(ctx, work.Env) }
		return append(steps, step{"rehearse a command", s.Slot.rehearse}, step{"freeze the slot", keepWarm})
	}
	run := func(ctx context.Context) error { return s.Task.start(ctx, work.Command) }
	return slices.Concat([]step{{"check the tenant's key", s.Slot.checkKey}}, steps, []step{{"start the command", run}})
}

// Recover takes back a sandbox that an earlier process left. Ready returns once it is served again, or is ending.
func Recover(node *Shared, r Record) *Sandbox {
	if r.hasVM() {
		r.Status.Apply(lifecycle.FailPause) // a pause that was short of its point of no return
	}
	s := assemble(node, r)
	var steps []step
	switch {
	case r.Status.Is(lifecycle.VMEnded):
		s.st.endLife() // only its release may be unfinished
	case r.Status.Is(lifecycle.VMClaiming):
		s.st.fail(errors.New("the driver restarted while the slot was being claimed"))
	case r.Paused != nil:
		steps = []step{{"finish the pause", func(context.Context) error { return s.Pauser.finishAt(*r.Paused) }}}
	case r.Crash != nil:
		steps = []step{{"save the disk", func(context.Context) error { go s.Pauser.insist(); return nil }}}
	default:
		steps = []step{
			{"find the VM again", s.reattach}, {"fetch its memory", s.backlog.recover},
			{"open the gateway", s.Egress.open}, {"open the ports", s.Ports.listen}, {"let the VM run", s.goOn},
		}
	}
	s.begin(steps)
	return s
}

func (s *Sandbox) reattach(ctx context.Context) error {
	if err := s.vm.own(s.node.VMM.Reattach(ctx, s.vm.spec())); errors.Is(err, vmm.ErrGone) {
		return s.crashes.vanished()
	} else if err != nil {
		return err
	}
	if s.st.spec.Cores == "" {
		if err := s.node.Host.ShareCores(s.st.vm); err != nil {
			s.st.log.Warn("the VM may run on reserved cores for now", "error", err)
		}
	}
	return s.vm.connect(s.node.Host.OpenNetwork(s.st.dir))
}

// goOn also undoes a freeze, for a snapshot or a full disk, that the earlier process did not live to undo.
func (s *Sandbox) goOn(context.Context) error {
	if r := s.st.current(); r.running() && !r.Still {
		s.vm.thaw()
	}
	s.st.mu.Lock()
	defer s.st.mu.Unlock()
	s.st.armTimer(0)
	return nil
}
