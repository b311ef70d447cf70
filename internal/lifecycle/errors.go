package lifecycle

import (
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// ErrPaused is the error for a request that needs a paused sandbox running.
func ErrPaused(id string) error {
	return fault.New(fault.SandboxPaused, "sandbox %s is paused; resume it with `yurt resume %s`", id, id)
}

// ErrPaused is the function ErrPaused, and says more after a crash.
func (r Record) ErrPaused() error {
	if !r.Pause.Code.Crash() {
		return ErrPaused(r.ID)
	}
	return fault.New(fault.SandboxPaused, "sandbox %s is paused, because %s; `yurt logs %[1]s` says more, and `yurt resume %[1]s` goes on from what was saved", r.ID, r.Pause.Reason)
}

// ErrEnded is the error for a call on a sandbox that has ended.
func (r Record) ErrEnded() error {
	return fault.New(fault.SandboxNotFound, "there is no sandbox %q; it ended at %s, because %s (%s)",
		r.ID, r.Ending.At.Format(time.RFC3339), r.Ending.Reason, r.CodedEnding(r.Ending.At).Code)
}

// NotFound is the error for a sandbox that does not exist, has ended or is another tenant's.
func NotFound(id string) error {
	return fault.New(fault.SandboxNotFound, "there is no sandbox %.64q; it may have timed out or been destroyed", id)
}
