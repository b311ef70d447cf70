package gatewayd

import (
	"context"
	"fmt"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	roundInterval = time.Second
	// callTimeout is how long a process has to obey. It allows for one that is at its CPU limit on a busy host.
	callTimeout = 30 * time.Second
	// A process stays for lingerRounds after its last sandbox, since a resume ends a slot just before it starts in its place.
	lingerRounds = 2
	// An older program is replaced once it is idle, or after maxOutdated: its fixes must reach a tenant that never is.
	maxOutdated = 24 * time.Hour
)

type tenant struct {
	supervisor *Supervisor
	dir        string
	members    map[string]*Gateway // by VM, and guarded by the supervisor's mu

	mu     sync.Mutex
	daemon *daemon
	begun  bool // only the first process can be an earlier plugin's
}

// running returns the process, which it first adopts or starts if there is none.
func (t *tenant) running(name string) (*daemon, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.begun {
		t.begun, t.daemon = true, adopt(t.dir, t.supervisor.settings)
	}
	if t.daemon == nil {
		d, err := start(t.dir, name, t.supervisor.settings)
		if err != nil {
			return nil, fmt.Errorf("start the tenant's gateway process: %w", err)
		}
		t.daemon = d
	}
	return t.daemon, nil
}

// current returns the process, or nil if none runs.
func (t *tenant) current() *daemon {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.daemon
}

// order makes a call that the process must obey, and kills one that does not answer.
// So whatever the outcome, what the order forbids has stopped.
func (t *tenant) order(d *daemon, r request, files ...*os.File) (reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	r.Peers = t.supervisor.node.Peers()
	out, err := d.call(ctx, r, files...)
	if err != nil {
		t.stop(d, err)
	}
	return out, err
}

// stop ends a process, unless another has taken its place. cause is nil if it has not failed.
func (t *tenant) stop(d *daemon, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.daemon != d {
		return
	}
	if t.daemon = nil; cause != nil {
		failureCount.WithLabelValues().Inc()
		t.supervisor.log.Warn("a gateway process has failed, and is started again",
			"dir", t.dir, "error", audit.Printable(cause.Error(), maxMessageBytes), "output", d.lastWords())
	}
	if err := remove(t.dir); err != nil {
		t.supervisor.log.Error("cannot remove a gateway process", "error", err)
	}
}

// present returns the sandboxes, and whether those are all that the process should have.
func (t *tenant) present() (members map[string]*Gateway, all bool) {
	t.supervisor.mu.Lock()
	defer t.supervisor.mu.Unlock()
	return maps.Clone(t.members), t.supervisor.recovered
}

func (t *tenant) leave(g *Gateway) {
	t.supervisor.mu.Lock()
	defer t.supervisor.mu.Unlock()
	delete(t.members, g.sandbox.VM)
}

// supervise runs until the tenant has no sandbox left.
func (t *tenant) supervise() {
	for unused := 0; unused < lingerRounds || !t.retire(); {
		if wait.For(t.supervisor.life, roundInterval) != nil {
			return
		}
		t.inspect()
		members, all := t.present()
		for _, g := range members {
			g.refresh()
		}
		if unused++; len(members) > 0 || !all {
			unused = 0
		}
	}
}

// inspect takes the process's report, which also shows that it lives.
func (t *tenant) inspect() {
	d := t.current()
	if d == nil {
		return
	}
	out, err := t.order(d, request{Op: opReport})
	if err != nil {
		return
	}
	// A sandbox joins before the process hears of it, so one that is in the report and not here has gone.
	members, all := t.present()
	log, idle := t.supervisor.log, true
	out.Report.publish(log.With("dir", t.dir))
	for vm, g := range members {
		g.busy.Store(out.Report.Busy[vm])
		idle = idle && !out.Report.Busy[vm]
	}
	var strays []string
	for vm := range out.Report.Busy {
		if members[vm] == nil {
			strays = append(strays, vm)
		}
	}
	switch {
	case all && !d.outdated.IsZero() && (idle || time.Since(d.outdated) > maxOutdated):
		log.Info("replacing a gateway process from before the upgrade", "dir", t.dir)
		t.stop(d, nil)
		return
	case all && len(strays) > 0:
		_, _ = t.order(d, request{Op: opForget, Strays: strays})
	}
	_ = d.copyResolverFiles() // the next round tries again
}

// retire removes the process and forgets the tenant, unless a sandbox has come meanwhile.
func (t *tenant) retire() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if members, _ := t.present(); len(members) > 0 {
		return false
	}
	t.daemon, t.begun = nil, true
	if err := remove(t.dir); err != nil {
		t.supervisor.log.Error("cannot remove a gateway process", "error", err)
		return false
	}
	s := t.supervisor
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(t.members) > 0 {
		return false
	}
	delete(s.tenants, t.dir)
	return true
}
