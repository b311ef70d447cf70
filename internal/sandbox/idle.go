package sandbox

import (
	"fmt"
	"os"
	"time"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// touch notes that somebody is using the sandbox.
func (s *Sandbox) touch() { s.lastUsed.Store(time.Now().UnixNano()) }

// pauseWhenIdle asks the guest whether a client is attached. By lying, it only keeps itself awake until its timeout.
func (s *Sandbox) pauseWhenIdle(after time.Duration) {
	idle := func() bool { return time.Since(time.Unix(0, s.lastUsed.Load())) >= after }
	s.touch()
	s.every(time.Second, func() {
		if s.gateway.Busy() || s.attached.Load() || s.sentSince(time.Unix(0, s.lastUsed.Load())) {
			s.touch()
		}
		if idle() && (s.sample(s.life) != nil || !s.attached.Load()) {
			s.pauseIf(snapshot.Pause, lifecycle.Idle, fmt.Sprint("it was idle for ", after), idle)
			s.touch()
		}
	})
}

// sentSince goes by the egress log, which has the requests that were too brief to be seen under way.
func (s *Sandbox) sentSince(moment time.Time) bool {
	log, err := os.Stat(s.host.auditPath(s.spec.Tenant, s.id))
	return err == nil && log.ModTime().After(moment)
}
