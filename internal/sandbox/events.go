package sandbox

import (
	"fmt"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// Announcer takes a sandbox's events as they happen. It must not block.
type Announcer func(sandboxID, message string)

// AnnounceTo sends the sandbox's later events to f.
func (s *Sandbox) AnnounceTo(f Announcer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.announce = f
}

// event tells the sandbox's own log, and its task's. The record stores it with its next change.
func (s *Sandbox) event(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tell("info", fmt.Sprintf(format, args...))
}

// warn is event for a failure, whose cause only the node's log has in full.
func (s *Sandbox) warn(what string, cause error) {
	s.log.Warn(what, "error", cause)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tell("warn", what+": "+fault.Public(cause).Message)
}

// tell is event for a caller that holds mu.
func (s *Sandbox) tell(level, message string) {
	s.record.note(nodeapi.Event{Level: level, Message: message})
	s.log.Info(message)
	if s.announce != nil {
		s.announce(s.id, message)
	}
}
