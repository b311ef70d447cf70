// Package fault marks the errors whose text a caller may see, and gives each a stable code.
// Any other error is internal: it is logged, and the caller learns only that something failed.
package fault

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Code names a kind of failure. Programs match on it, so a released code never changes.
type Code string

const (
	Invalid          Code = "invalid_request"
	Unauthenticated  Code = "unauthenticated"
	Forbidden        Code = "forbidden"
	NotFound         Code = "not_found"
	SandboxNotFound  Code = "sandbox_not_found"
	TemplateNotFound Code = "template_not_found"
	SnapshotNotFound Code = "snapshot_not_found"
	SnapshotDamaged  Code = "snapshot_damaged"
	SandboxPaused    Code = "sandbox_paused"
	SandboxLost      Code = "sandbox_lost"
	EventsExpired    Code = "events_expired"
	KeyRevoked       Code = "key_revoked"
	Conflict         Code = "conflict"
	TooLarge         Code = "too_large"
	LimitExceeded    Code = "limit_exceeded"
	DiskFull         Code = "disk_full"
	NoCapacity       Code = "no_capacity"
	StartFailed      Code = "start_failed"
	PortClosed       Code = "port_closed"
	Unsupported      Code = "unsupported"
	Unavailable      Code = "unavailable"
	Internal         Code = "internal"
)

// Status is the HTTP status that reports the code. The statuses are plain numbers so that
// packages which must stay free of net/http, such as lifecycle, can return faults.
func (c Code) Status() int {
	switch c {
	case Invalid, Unsupported:
		return 400
	case Unauthenticated:
		return 401
	case Forbidden, KeyRevoked:
		return 403
	case NotFound, SandboxNotFound, TemplateNotFound, SnapshotNotFound:
		return 404
	case Conflict, SandboxPaused:
		return 409
	case SandboxLost, EventsExpired:
		return 410
	case LimitExceeded:
		return 429
	case TooLarge:
		return 413
	case DiskFull:
		return 507
	case NoCapacity, Unavailable:
		return 503
	case PortClosed:
		return 502
	default:
		return 500
	}
}

// Error is a failure whose Message is fit for the caller.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Limit names the one that a LimitExceeded is about.
	Limit string `json:"limit,omitempty"`
	cause error
}

// New returns an error whose whole text may be shown.
func New(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Wrap is New with a cause that only the log sees.
func Wrap(cause error, code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...), cause: cause}
}

// Error includes the cause, so it is for logs. Public gives what a caller may see.
func (e *Error) Error() string {
	if e.cause == nil {
		return e.Message
	}
	return e.Message + ": " + e.cause.Error()
}

func (e *Error) Unwrap() error { return e.cause }

// Public returns what a caller may learn of err.
func Public(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return &Error{Code: known.Code, Message: known.Message, Limit: known.Limit}
	}
	return &Error{Code: Internal, Message: "internal error; the server's log has the cause"}
}

// CodeOf returns err's code: Internal if it has none, and "" for nil.
func CodeOf(err error) Code {
	if err == nil {
		return ""
	}
	return Public(err).Code
}

var tag = regexp.MustCompile(` \[([a-z_]+)\]$`)

// Tagged adds err's code to its text, for a way that carries only text, such as a Nomad task's events.
func Tagged(err error) error {
	if code := CodeOf(err); code != Internal && code != StartFailed {
		return fmt.Errorf("%w [%s]", err, code)
	}
	return err
}

// Untag splits the text of an error from Tagged. The code is empty if the text has none.
func Untag(text string) (_ Code, rest string) {
	match := tag.FindStringSubmatch(text)
	if match == nil {
		return "", text
	}
	return Code(match[1]), strings.TrimSuffix(text, match[0])
}

// Invalidf returns an error with the code Invalid.
func Invalidf(format string, args ...any) error { return New(Invalid, format, args...) }

// List joins names for a message, in order and each once.
func List(names []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", ")
}
