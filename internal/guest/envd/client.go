// Package envd is the host's client of the commands and files in a guest. The protocol is that of
// E2B's agent, envd, with a few additions, so that E2B's SDKs reach a guest without translation.
//
// The guest is hostile, so every reply that is held in memory has a limit. What the guest refuses
// comes back as a fault error. An empty user is the template's, and a relative path starts at the
// user's home.
package envd

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd/filesystempb"
	"github.com/yurt-sandbox/yurt/internal/guest/envd/processpb"
)

//go:generate buf generate

// Version is the release of envd whose behaviour the agent has. The SDKs choose features by it.
const Version = "0.6.13"

// ReasonHeader carries, beside an error, a cause for which Connect has no code.
const ReasonHeader = "Yurt-Reason"

// The values of ReasonHeader.
const (
	ReasonNoProgram     = "no-program"
	ReasonNotExecutable = "not-executable"
	ReasonDiskFull      = "disk-full"
)

// Start's error matches one of these where a shell would exit with 127 or 126.
var (
	ErrNoProgram     = errors.New("no such program")
	ErrNotExecutable = errors.New("not executable")
)

const (
	maxEventBytes   = 1 << 20
	maxListingBytes = 16 << 20
	maxErrorBytes   = 2 << 10
)

// Client talks to one guest. It is safe for concurrent use.
type Client struct {
	http    *http.Client
	baseURL string
	exact   bool // see Exact
	// Streams live long and are many, so their messages have the lower limit.
	processes, processStreams processpb.ProcessClient
	files, fileStreams        filesystempb.FilesystemClient
}

// NewClient returns a client of the agent that httpClient reaches at baseURL.
func NewClient(httpClient *http.Client, baseURL string) *Client {
	direct := *httpClient
	direct.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	small, large := connect.WithReadMaxBytes(maxEventBytes), connect.WithReadMaxBytes(maxListingBytes)
	return &Client{
		http:           &direct,
		baseURL:        strings.TrimSuffix(baseURL, "/"),
		processes:      processpb.NewProcessClient(&direct, baseURL, large),
		processStreams: processpb.NewProcessClient(&direct, baseURL, small),
		files:          filesystempb.NewFilesystemClient(&direct, baseURL, large),
		fileStreams:    filesystempb.NewFilesystemClient(&direct, baseURL, small),
	}
}

// as names the user for whom a call is made.
func as(ctx context.Context, user string) context.Context {
	if user == "" {
		return ctx
	}
	ctx, call := connect.NewClientContext(ctx)
	call.RequestHeader().Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":")))
	return ctx
}

var rpcFaults = map[connect.Code]fault.Code{
	connect.CodeInvalidArgument:    fault.Invalid,
	connect.CodeUnauthenticated:    fault.Invalid, // an unknown user
	connect.CodeNotFound:           fault.NotFound,
	connect.CodeAlreadyExists:      fault.Conflict,
	connect.CodeFailedPrecondition: fault.Conflict,
	connect.CodePermissionDenied:   fault.Forbidden,
	connect.CodeOutOfRange:         fault.TooLarge,
}

// rpcError turns a refusal by the guest into a fault, and leaves a failure to reach it as it is.
func rpcError(err error) error {
	refusal, ok := errors.AsType[*connect.Error](err)
	if !ok || !connect.IsWireError(err) {
		return unreachable(err)
	}
	message := guestText(refusal.Message())
	switch refusal.Meta().Get(ReasonHeader) {
	case ReasonNoProgram:
		return startError{fault.New(fault.Invalid, "%s", message), ErrNoProgram}
	case ReasonNotExecutable:
		return startError{fault.New(fault.Invalid, "%s", message), ErrNotExecutable}
	case ReasonDiskFull:
		return fault.New(fault.DiskFull, "%s", message)
	}
	return fault.New(cmp.Or(rpcFaults[refusal.Code()], fault.Unavailable), "%s", message)
}

// unreachable describes a broken link to the guest, unless the transport already has.
func unreachable(err error) error {
	if err == nil || fault.CodeOf(err) != fault.Internal {
		return err
	}
	return fault.Wrap(err, fault.Unavailable, "the sandbox stopped answering; it may have ended")
}

func protocolError(format string, args ...any) error {
	return fault.New(fault.Unavailable, "the sandbox's agent broke the protocol: %s", fmt.Sprintf(format, args...))
}

// guestText makes a message from the guest safe to print and to log.
func guestText(text string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || (r >= 0x7f && r < 0xa0) {
			return ' '
		}
		return r
	}, text[:min(len(text), maxErrorBytes)])
}

// startError is a fault that also matches its kind, without the kind's text in its own.
type startError struct {
	error
	kind error
}

func (e startError) Unwrap() []error { return []error{e.error, e.kind} }

const (
	// Grace is how long past a command's timeout the host waits for the guest to report the kill.
	Grace = 10 * time.Second
	// maxBacklog is far more output than the buffers between a killed command and the host can hold.
	maxBacklog = 64 << 20
)

// ErrOverdue ends the wait for a command whose guest did not enforce Command.Timeout.
var ErrOverdue = fault.New(fault.Unavailable, "the command's time limit has passed, and the sandbox has not reported its end, "+
	"so it may still be running; if the sandbox hangs, rewind or kill it")

// watchdog enforces a command's timeout on the host, since a guest that hangs or lies does not.
// Only time spent waiting for the guest uses up the grace, so a slow reader still gets all the output.
// A nil *watchdog waits for ever.
type watchdog struct {
	timeout time.Duration
	timer   *time.Timer
	fired   atomic.Bool

	due     time.Time // zero until the command has started
	grace   time.Duration
	backlog int
}

func newWatchdog(timeout time.Duration, cancel func()) *watchdog {
	if timeout <= 0 {
		return nil
	}
	w := &watchdog{timeout: timeout, grace: Grace}
	w.timer = time.AfterFunc(time.Hour, func() {
		w.fired.Store(true)
		cancel()
	})
	w.timer.Stop()
	return w
}

// connected limits the wait for the command to start. The time before, in which a sandbox may be resuming, does not count.
func (w *watchdog) connected() {
	if w != nil {
		w.timer.Reset(w.timeout + Grace)
	}
}

// await runs receive, which waits for the guest and returns how many bytes came. The first call is the wait for the start.
func (w *watchdog) await(receive func() int) {
	if w == nil {
		receive()
		return
	}
	defer w.timer.Stop()
	if w.due.IsZero() {
		receive()
		w.due = time.Now().Add(w.timeout)
		return
	}
	began, early := time.Now(), max(time.Until(w.due), 0)
	w.timer.Reset(early + w.grace)
	size := receive()
	if late := time.Since(began) - early; late > 0 || early == 0 {
		w.grace -= late
		w.backlog += size
	}
}

// overdue reports whether the guest has had its time.
func (w *watchdog) overdue() bool {
	return w != nil && (w.fired.Load() || w.grace <= 0 || w.backlog > maxBacklog)
}
