package sandbox

import (
	"fmt"
	"time"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// pausable reports whether the sandbox is a pool's, is in use, and can be saved. The caller holds st.mu.
func (p *Pauser) pausable() bool {
	r := &p.st.record
	return r.Spec.Pool != "" && p.st.identity != nil && !r.Still && r.Status.InUse()
}

// outliveTask begins the pause of a sandbox whose task is stopped, and reports false if it cannot be paused. The caller holds st.mu.
func (p *Pauser) outliveTask() bool {
	if !p.pausable() {
		return false
	}
	if r := &p.st.record; r.Stopped.IsZero() {
		r.Stopped = time.Now().UTC()
		if err := r.save(p.st.dir); err != nil {
			p.st.log.Warn("cannot store that the task was stopped", "error", err)
		}
		go p.insist()
	}
	return true
}

// insist pauses a sandbox that has lost its task or its VM. One with a VM runs on between tries, and so still ends at its timeout.
func (p *Pauser) insist() {
	// The first try may join a pause that a crash has doomed, so the second follows soon.
	for delay := time.Second; !p.st.ended() && !p.try(lifecycle.Stopped, "Nomad stopped its task"); delay = retryPause {
		p.st.sleep(delay)
	}
}

// byLifecycle describes the snapshot of a pause that the sandbox's lifecycle calls for.
func (p *Pauser) byLifecycle() snapshot.Info {
	return snapshot.Info{Kind: snapshot.Pause, DiskOnly: p.st.current().Lifecycle.PauseDiskOnly}
}

// expire does what a deadline calls for, unless it has been moved.
func (p *Pauser) expire(deadline time.Time) {
	if p.st.revoked.Load() {
		return // it is as good as paused, and waits only for its save
	}
	const reason = "it reached its timeout"
	due := func(r *Record) bool { return r.running() && r.Deadline.Equal(deadline) }
	if p.st.current().Lifecycle.PauseAtTimeout {
		p.beginIf(p.byLifecycle(), lifecycle.Timeout, reason, due)
	} else {
		p.st.endIf(Outcome{Why: lifecycle.Timeout, Reason: reason}, due)
	}
}

// whenIdle asks the guest whether a client is attached. By lying, a guest only keeps itself awake until its timeout.
func (p *Pauser) whenIdle(after time.Duration, egress *Egress, metrics *Metrics) {
	st := p.st
	lastUsed := func() time.Time { return time.Unix(0, st.lastUsed.Load()) }
	idle := func(*Record) bool { return time.Since(lastUsed()) >= after }
	st.touch()
	wait.Every(st.life, time.Second, func() {
		if metrics.attached.Load() || egress.activeSince(lastUsed()) {
			st.touch()
		}
		if idle(nil) && (metrics.sample(st.life) != nil || !metrics.attached.Load()) {
			p.beginIf(p.byLifecycle(), lifecycle.Idle, fmt.Sprint("it was idle for ", after), idle)
			st.touch()
		}
	})
}
