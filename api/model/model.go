// Package model holds the requests and replies of /v1, as api/openapi.yaml defines them.
// The server and the Go client share it.
package model

//go:generate go tool oapi-codegen -config codegen.yaml ../openapi.yaml

// The types of CommandEvent and FileEvent. A FileEvent also has one for each kind of change.
const (
	EventStart     = "start"
	EventStdout    = "stdout"
	EventStderr    = "stderr"
	EventKeepalive = "keepalive"
	EventExit      = "exit"
	EventError     = "error"
)

// The types of File.
const (
	TypeFile      = "file"
	TypeDirectory = "directory"
)

// The states of Sandbox.
const (
	StateRunning     = "running"
	StatePaused      = "paused"
	StateEnded       = "ended"
	StateUnreachable = "unreachable"
	StateLost        = "lost"
)

// The statuses of Build.
const (
	BuildWaiting  = "waiting"
	BuildBuilding = "building"
	BuildReady    = "ready"
	BuildFailed   = "failed"
)

// The kinds of FileChange.
const (
	ChangeAdded   = "added"
	ChangeChanged = "changed"
	ChangeDeleted = "deleted"
)

// The codes of Error that clients commonly act on. docs/reference/api.md lists them all.
const (
	CodeUnauthenticated  = "unauthenticated"
	CodeNotFound         = "not_found"
	CodeConflict         = "conflict"
	CodeSandboxNotFound  = "sandbox_not_found"
	CodeSandboxPaused    = "sandbox_paused"
	CodeSandboxLost      = "sandbox_lost"
	CodeSnapshotNotFound = "snapshot_not_found"
	CodeTemplateNotFound = "template_not_found"
	CodeEventsExpired    = "events_expired"
	CodeUnavailable      = "unavailable"
	CodeProgramNotFound  = "program_not_found"
	CodeCommandOverdue   = "command_overdue"
	CodeNotExecutable    = "not_executable"
)

// TunnelProtocol is the Upgrade header of a request for a tunnel.
const TunnelProtocol = "tcp"

func (e *Error) Error() string { return e.Message }
