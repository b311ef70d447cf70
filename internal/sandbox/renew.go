package sandbox

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/template"
)

const (
	// renewalShare is the part of a pool's slots on a node that one round replaces: one in so many, and at least one.
	renewalShare = 4
	// renewalBackoff is the wait after a template could not be made again.
	renewalBackoff = 5 * time.Minute
)

// renewal replaces the warm slots that an upgrade of the VMM, kernel, image or agent has outdated.
type renewal struct {
	*Host
	// failed has when the snapshot in a directory could last not be replaced.
	failed map[string]time.Time
}

// round ends some outdated slots of each pool, which the keeper then refills. It makes their template
// first, so the slots that follow start at once, and an upgrade that cannot boot leaves the pool warm.
func (n *renewal) round(ctx context.Context) {
	type pool struct{ tenant, name string }
	pools := map[pool][]*Sandbox{}
	for _, s := range n.all() {
		if s.current().State == nodeapi.Warm {
			key := pool{s.spec.Tenant, s.spec.Pool}
			pools[key] = append(pools[key], s)
		}
	}
	failed, outdated := map[string]time.Time{}, map[string]bool{}
	for _, slots := range pools {
		quota := max(1, len(slots)/renewalShare)
		for _, s := range slots {
			old := s.current().Template
			if _, asked := outdated[old.Dir]; !asked {
				outdated[old.Dir] = n.templates.Outdated(ctx, old, s.shape())
			}
			if when := n.failed[old.Dir]; time.Since(when) < renewalBackoff {
				failed[old.Dir] = when
			}
			// An earlier slot's boot may have taken minutes, in which this one was claimed.
			if _, resting := failed[old.Dir]; resting || s.current().State != nodeapi.Warm || quota == 0 || !outdated[old.Dir] {
				continue
			}
			if err := s.remakeTemplate(); err == nil {
				quota--
				s.endIf(Outcome{Reason: "its template has been made again"}, func() bool { return !s.held && s.record.State == nodeapi.Warm })
			} else if s.current().State == nodeapi.Warm {
				s.warn("The slot's template could not be made again, so the slot stays as it is", err)
				failed[old.Dir] = time.Now()
			}
		}
	}
	n.failed = failed
}

// remakeTemplate makes the snapshot that a slot like this one would start from now.
func (s *Sandbox) remakeTemplate() (err error) {
	ctx, cancel := s.untilClaimed()
	defer cancel()
	r, h := s.current(), s.host
	if r.Build == "" && template.Check(s.spec.Template) == nil && s.spec.Image == "" {
		_, err = h.templates.Snapshot(ctx, s.spec.Template, s.shape(), s.room(ctx, sharedOwner), nil)
		return err
	}
	build := r.Template.Build()
	if build.Owner = s.spec.Tenant; h.disks.owns(sharedOwner, build.Root) || h.disks.owns(sharedOwner, build.Top) {
		build.Owner = sharedOwner
	}
	room := s.room(ctx, build.Owner)
	h.mu.Lock()
	room.UID = h.freeUID()
	h.mu.Unlock()
	if build.Root, err = r.Template.RootDisk(); err == nil {
		_, err = h.templates.SnapshotOf(ctx, build, s.shape(), room, nil)
	}
	return err
}

// untilClaimed is the time for which a warm slot can lend its allocation: its own VM is frozen, and has touched little memory.
func (s *Sandbox) untilClaimed() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(s.life)
	go func() {
		select {
		case <-s.claimed:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
