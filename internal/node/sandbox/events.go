package sandbox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

const maxQuotedBytes = 300

// Announcer takes a sandbox's events as they happen. It must not block.
type Announcer func(sandboxID, message string)

// event tells the sandbox's own log, and its task's. The record stores it with its next change.
func (st *state) event(format string, args ...any) { st.progress(fmt.Sprintf(format, args...)) }

func (st *state) progress(message string) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.tell("info", message)
}

// warn is event for a failure, whose cause only the node's log has in full.
func (st *state) warn(what string, cause error) {
	st.log.Warn(what, "error", cause)
	st.mu.Lock()
	defer st.mu.Unlock()
	st.tell("warn", what+": "+fault.Public(cause).Message)
}

// tell is event for a caller that holds mu.
func (st *state) tell(level, message string) {
	st.record.note(nodeapi.Event{Level: level, Message: message})
	st.log.Info(message)
	if st.announce != nil {
		st.announce(st.id, message)
	}
}

// quote adds to the sandbox's log those lines of the console that it lacks. They are the tenant's, so Nomad does not get them.
func (st *state) quote(level string, lines []string) {
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, line := range lines {
		line = "console: " + strings.ToValidUTF8(line[:min(len(line), maxQuotedBytes)], "")
		if !slices.ContainsFunc(st.record.Events, func(e nodeapi.Event) bool { return e.Message == line }) {
			st.record.note(nodeapi.Event{Level: level, Message: line, FromGuest: true})
		}
	}
}
