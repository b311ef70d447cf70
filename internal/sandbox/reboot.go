package sandbox

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	// bootTimeout allows for the check of a large disk, in an emulated guest on a busy host.
	bootTimeout = 5 * time.Minute
	// rebootPatience is how long the template's ready command gets.
	rebootPatience = 2 * time.Minute
)

// startVM starts the VM of a sandbox that comes from a snapshot. Its processes wait for greetGuest.
func (l *launch) startVM(ctx context.Context) error {
	if err := addEnv(l.dir, merged(l.from.Env, l.work.Env)); err != nil {
		return err
	}
	if l.from.diskOnly {
		return l.reboot(ctx)
	}
	return l.resume(ctx)
}

func (l *launch) greetGuest(ctx context.Context) error {
	if l.from.diskOnly {
		return l.setUpAnew(ctx)
	}
	return l.wakeAnew(ctx)
}

// reboot starts the node's own kernel and agent on the snapshot's files.
func (l *launch) reboot(ctx context.Context) error {
	image, err := l.host.templates.Rescue(ctx, l.from.disks, func(message string) { l.event("%s", message) })
	if err != nil {
		return err
	}
	image.Disk = l.from.Disk
	ctx, cancel := l.limited(ctx, bootTimeout)
	defer cancel()
	machine, err := l.from.release.Boot(ctx, l.vmSpec(), image)
	if err != nil {
		return l.from.lineage.Explain(err)
	}
	l.own(machine)
	return l.guest.WaitReady(ctx, machine.Done())
}

// setUpAnew does what a template's build and a slot's start would have. The files matter
// more than the template's start command, which the user may have broken since.
func (l *launch) setUpAnew(ctx context.Context) error {
	settings := l.current().Template.Settings
	l.work.Env = merged(l.from.Env, l.work.Env)
	ctx, cancel := l.limited(ctx, 2*guestTimeout+rebootPatience)
	defer cancel()
	if err := l.guest.Configure(ctx, settings); err != nil {
		l.warn("The template's settings no longer apply", err)
	}
	if err := l.prepareGuest(ctx); err != nil {
		return err
	}
	l.event("Sandbox %s has booted from the disk of snapshot %s, without its processes", l.id, l.from.ID)
	if len(settings.Start) > 0 {
		if err := l.guest.Launch(ctx, settings, rebootPatience); err != nil {
			l.warn("The template's start command did not come up", err)
		}
	}
	return nil
}

// flush has the guest write out its files before a snapshot that may last until no node can load its memory.
// The guest still runs meanwhile, and cannot refuse the snapshot by stalling.
func (s *Sandbox) flush(ctx context.Context, info snapshot.Info) {
	s.freezing.Lock()
	frozen := s.frozen
	s.freezing.Unlock()
	if frozen || (info.Kind != snapshot.Pause && !info.Kept) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, quiesceTimeout)
	defer cancel()
	if err := s.guest.Flush(ctx); err != nil {
		s.log.Debug("the guest did not write out its files", "error", err)
	}
}
