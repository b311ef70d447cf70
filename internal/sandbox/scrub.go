package sandbox

import (
	"context"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	scrubInterval = 5 * time.Minute
	// scrubRate bounds a node's background reading of the store, in bytes a second.
	scrubRate = 8 << 20
)

var storeDamage = telemetry.Node.Counter("yurt_node_store_damage_total", "Times that the background check found a running sandbox's last snapshot damaged in the store.")

func paceScrub(ctx context.Context, bytes int64) error {
	return wait.For(ctx, time.Duration(bytes)*time.Second/scrubRate)
}

// scrub checks the last snapshot of each running sandbox, which is what its next builds on and what it is recovered from.
func (h *Host) scrub(ctx context.Context) {
	for _, s := range h.all() {
		if err := s.scrub(ctx); err != nil && ctx.Err() == nil && !s.Ended() {
			s.log.Warn("cannot check or repair the sandbox's last snapshot", "error", err)
		}
	}
}

func (s *Sandbox) scrub(ctx context.Context) error {
	head := s.current().Head
	inUse := func() bool {
		r := s.current()
		return r.State == nodeapi.Running && r.Head == head && !r.Still && !s.revoked.Load()
	}
	if s.timeline == nil || head == "" || !inUse() {
		return nil
	}
	ctx, cancel := s.Within(ctx)
	defer cancel()
	if err := s.Ready(ctx); err != nil {
		return err
	}
	mended, err := s.newLineage(s.timeline.tenant.keyring).Scrub(ctx, head, paceScrub)
	code := fault.CodeOf(err)
	// The VM's hold covers only its head. Once that has moved on, what is missing may have been collected.
	broken := (code == fault.SnapshotDamaged || code == fault.SnapshotNotFound) && inUse()
	if broken || len(mended) > 0 {
		storeDamage.WithLabelValues().Inc()
	}
	if len(mended) > 0 {
		s.log.Warn("stored again what the store had lost or damaged", "objects", strings.Join(mended, " "))
	}
	if !broken {
		return err
	}
	s.warn("The sandbox's last snapshot is damaged in the store, so it takes a new one", err)
	if err := s.timeline.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	s.timeline.lineage = nil // so that the save looks for something whole to build on
	s.timeline.turn.Release(1)
	_, err = s.snapshot(ctx, snapshot.Info{Kind: snapshot.Rolling})
	return err
}
