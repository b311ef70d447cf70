package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	// bootTimeout allows for the check of a large disk, in an emulated guest on a busy host.
	bootTimeout = 5 * time.Minute
	// rebootPatience is how long the template's ready command gets.
	rebootPatience = 2 * time.Minute
)

// launch has the steps that start a VM and tell its guest who it is, and what those hand to each other.
type launch struct {
	st        *state
	vm        *vm
	backlog   *backlog
	egress    *Egress
	snapshots *Snapshots
	node      *Shared

	env map[string]string
	ca  []byte
	// from is set for a sandbox that starts from a snapshot.
	from *source
}

func (s *Sandbox) newLaunch(env map[string]string, from *source) *launch {
	return &launch{st: s.st, vm: s.vm, backlog: s.backlog, egress: s.Egress, snapshots: s.Snapshots, node: s.node, env: env, from: from}
}

func (l *launch) checkCredentials(ctx context.Context) error {
	return l.egress.admit(ctx, l.st.spec.Egress)
}

func (l *launch) findCA(ctx context.Context) (err error) {
	if l.egress.hasBroker {
		l.ca, err = l.node.CA(ctx, l.st.spec.Tenant)
	}
	return err
}

func (l *launch) createNetwork(context.Context) error {
	return l.vm.connect(l.node.Host.CreateNetwork(l.st.dir, l.st.current().UID))
}

// restore starts the VM from its template.
func (l *launch) restore(ctx context.Context) error {
	from := l.st.current().Template
	release, err := releaseOf(ctx, l.node.VMM, from.VMM)
	if err != nil {
		return err
	}
	return l.vm.own(release.Restore(ctx, l.vm.spec(), from.Dir))
}

func (l *launch) prepareGuest(ctx context.Context) error {
	ctx, cancel := l.st.limited(ctx, guestTimeout)
	defer cancel()
	return l.vm.net.Guest.Prepare(ctx, l.identity(), l.guestEnv())
}

// prepareRestored gives a guest that never answers one more VM. That has happened on QEMU, to about one restore
// in some thousands. No user has touched the VM yet, so nothing is lost with it.
func (l *launch) prepareRestored(ctx context.Context) error {
	err := l.prepareGuest(ctx)
	if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
		return err
	}
	l.vm.logConsole()
	l.st.warn("The guest did not answer, so its VM is restored again", err)
	l.vm.kill()
	if err := l.node.VMM.Cleanup(l.vm.spec()); err != nil {
		return err
	}
	if err := l.restore(ctx); err != nil {
		return err
	}
	return l.prepareGuest(ctx)
}

func (l *launch) identity() guest.Identity {
	entropy := make([]byte, 2*guest.MinEntropy)
	_, _ = rand.Read(entropy)
	return guest.Identity{Hostname: l.st.id, Entropy: entropy, CA: l.ca}
}

func (l *launch) guestEnv() map[string]string {
	r := l.st.current()
	own := map[string]string{"YURT_SANDBOX_ID": r.ID, "E2B_SANDBOX": "true", "E2B_SANDBOX_ID": r.ID, "E2B_TEMPLATE_ID": r.Spec.Template}
	return withPlaceholders(merged(own, l.env), r.Egress)
}

// openSnapshot is for a plain job with from_snapshot, which has its job's policy and lifecycle.
func (l *launch) openSnapshot(ctx context.Context) (err error) {
	st, id := l.st, l.st.spec.FromSnapshot
	if !snapshot.ValidID(id) { // a job that gives an id needs no Nomad token
		if id, err = l.node.ResolveName(ctx, st.spec); err != nil {
			return err
		}
	}
	if _, err := l.node.Store.Repository(st.spec.Tenant).Snapshots.Get(ctx, id); err != nil {
		return err
	}
	l.snapshots.lineage = l.snapshots.newLineage(st.identity.Tenant.Keyring)
	if l.from, err = openSource(ctx, l.node, l.snapshots.lineage, st.spec.Tenant, id, asFork); err != nil {
		return err
	}
	go func() {
		<-st.ready
		l.from.close()
	}()
	var misfit error
	err = st.update(func(r *Record) { misfit = r.startFrom(l.from) })
	return cmp.Or(misfit, err, l.node.Space.Admit(l.from.unpackedSize()))
}

func (l *launch) restoreNames(context.Context) error {
	return egress.RestoreNames(l.st.dir, l.from.Names)
}

// startVM starts the VM from a snapshot. Its processes wait for greetGuest.
func (l *launch) startVM(ctx context.Context) error {
	if err := addEnv(l.st.dir, merged(l.from.Env, l.env)); err != nil {
		return err
	}
	if l.from.diskOnly {
		return l.boot(ctx)
	}
	if len(l.from.backlog.Packs) > 0 {
		if err := l.backlog.begin(l.from.backlog); err != nil {
			return err
		}
		l.from.Missing = l.backlog
	}
	if err := l.vm.own(l.from.release.Resume(ctx, l.vm.spec(), l.from.Source)); err != nil {
		return l.from.lineage.Explain(err)
	}
	if l.from.Missing != nil {
		l.backlog.supply()
	}
	return nil
}

// boot starts the node's own kernel and agent on the snapshot's files.
func (l *launch) boot(ctx context.Context) error {
	image, err := l.node.Templates.Rescue(ctx, l.from.disks, l.st.progress)
	if err != nil {
		return err
	}
	if err := l.st.update(func(r *Record) { r.Template.Modules = image.Modules }); err != nil {
		return err
	}
	image.Disk = l.from.Disk
	ctx, cancel := l.st.limited(ctx, bootTimeout)
	defer cancel()
	if err := l.vm.own(l.from.release.Boot(ctx, l.vm.spec(), image.Image)); err != nil {
		return l.from.lineage.Explain(err)
	}
	return l.vm.net.Guest.WaitReady(ctx, l.vm.machine.Done())
}

// greetGuest tells a guest that has started from a snapshot who it is, before any of its processes goes on.
func (l *launch) greetGuest(ctx context.Context) error {
	if l.from.diskOnly {
		return l.setUpBooted(ctx)
	}
	ctx, cancel := l.st.limited(ctx, guestTimeout)
	defer cancel()
	return l.vm.net.Guest.Wake(ctx, &guest.Rebirth{Identity: l.identity(), Fork: l.from.Sandbox != l.st.id, Env: l.guestEnv()})
}

// setUpBooted does what a template's build and a slot's start would have. The files matter
// more than the template's start command, which the user may have broken since.
func (l *launch) setUpBooted(ctx context.Context) error {
	st, agent, settings := l.st, l.vm.net.Guest, l.st.current().Template.Settings
	l.env = merged(l.from.Env, l.env)
	ctx, cancel := st.limited(ctx, 2*guestTimeout+rebootPatience)
	defer cancel()
	if err := agent.Configure(ctx, settings); err != nil {
		st.warn("The template's settings no longer apply", err)
	}
	if err := l.prepareGuest(ctx); err != nil {
		return err
	}
	st.event("Sandbox %s has booted from the disk of snapshot %s, without its processes", st.id, l.from.ID)
	if len(settings.Start) > 0 || settings.Systemd {
		if err := agent.Launch(ctx, settings, rebootPatience); err != nil {
			st.warn("The template's start command did not come up", err)
		}
	}
	return nil
}
