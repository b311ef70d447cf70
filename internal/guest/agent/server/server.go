// Package server is the guest's side of the envd protocol: commands, terminals and files.
//
// It checks no token. Only the host can reach it, and the host has done that. File calls run as
// root, and their user decides only whose home paths start at and who owns what is made.
package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/guest/envd/filesystempb"
	"github.com/yurt-sandbox/yurt/internal/guest/envd/processpb"
)

const (
	maxRequestBytes  = 16 << 20
	defaultKeepalive = 90 * time.Second
)

// New returns the handler. Its streams last as long as commands do, so serve it with no timeouts.
func New(runner *proc.Runner) http.Handler {
	options := connect.WithHandlerOptions(
		connect.WithReadMaxBytes(maxRequestBytes),
		connect.WithCompression("gzip", nil, nil), // the guest's CPU is scarcer than the link to it
	)
	files := &files{runner: runner, watches: &watches{byID: map[string]*listedWatch{}}}
	mux := http.NewServeMux()
	mux.Handle(processpb.NewProcessHandler(&commands{runner: runner}, options))
	mux.Handle(filesystempb.NewFilesystemHandler(files, options))
	mux.Handle("GET /files", files.route(download))
	mux.Handle("POST /files", files.route(upload))
	mux.Handle("GET /archive", files.route(pack))
	mux.Handle("POST /archive", files.route(unpack))
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	mux.HandleFunc("GET /envs", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, runner.Env()) })
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		writeError(w, invalid("not supported by yurt: %s %s on a sandbox's agent", r.Method, r.URL.Path))
	})
	return mux
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only when the client has left
}

func requestHeader(ctx context.Context) http.Header {
	if call, ok := connect.CallInfoForHandlerContext(ctx); ok {
		return call.RequestHeader()
	}
	return nil
}

// userName is the user for whom a call is made, which travels as a Basic login with no password.
// So the group of "user:group" arrives where the password would.
func userName(ctx context.Context) string {
	name, rest, _ := (&http.Request{Header: requestHeader(ctx)}).BasicAuth()
	if group, found := strings.CutSuffix(rest, ":"); found {
		return name + ":" + group
	}
	return name
}

// keepaliveInterval is how long the caller's stream may stay silent.
func keepaliveInterval(ctx context.Context) time.Duration {
	seconds, err := strconv.ParseUint(requestHeader(ctx).Get("Keepalive-Ping-Interval"), 10, 16)
	if err != nil || seconds == 0 {
		return defaultKeepalive
	}
	return time.Duration(seconds) * time.Second
}

// relay sends what comes from a channel until it is closed, and keepalive while nothing comes.
func relay[T any](ctx context.Context, from <-chan T, keepalive T, send func(T) error) error {
	interval := keepaliveInterval(ctx)
	idle := time.NewTimer(interval)
	defer idle.Stop()
	for {
		message, open := keepalive, true
		select {
		case message, open = <-from:
		case <-idle.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		if !open {
			return nil
		}
		if err := send(message); err != nil {
			return err
		}
		idle.Reset(interval)
	}
}

// ProbeDuringCalls returns a hook for http.Server.ConnState that keeps TCP keepalive on while a call is under way.
//
// A copy of the guest, made from a snapshot, holds connections that the host no longer has, and nothing
// tells it so. Without a probe, an upload would wait for ever and hold its disk space. Between calls,
// probes would only wake an idle guest.
func ProbeDuringCalls(every time.Duration) func(net.Conn, http.ConnState) {
	return func(conn net.Conn, state http.ConnState) {
		tcp, ok := conn.(*net.TCPConn)
		if !ok {
			return
		}
		// These fail only on a connection that has closed.
		switch state {
		case http.StateNew:
			_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Idle: every, Interval: every})
		case http.StateActive, http.StateIdle:
			_ = tcp.SetKeepAlive(state == http.StateActive)
		default:
		}
	}
}

func refuse(code connect.Code, format string, args ...any) *connect.Error {
	// File names need not be UTF-8, and a message must be.
	return connect.NewError(code, errors.New(text(fmt.Sprintf(format, args...))))
}

func invalid(format string, args ...any) error {
	return refuse(connect.CodeInvalidArgument, format, args...)
}

func text(raw string) string { return strings.ToValidUTF8(raw, "\uFFFD") }

// classes gives causes the codes from which the SDKs choose an exception. The first match wins.
var classes = []struct {
	code   connect.Code
	reason string
	causes []error
}{
	{connect.CodeInvalidArgument, envd.ReasonNoProgram, []error{proc.ErrNotFound}},
	{connect.CodeInvalidArgument, envd.ReasonNotExecutable, []error{proc.ErrNotExecutable}},
	{connect.CodeUnauthenticated, "", []error{proc.ErrUnknownUser}},
	// The SDKs would show resource_exhausted as a rate limit, with advice to try again.
	{connect.CodeFailedPrecondition, envd.ReasonDiskFull, []error{syscall.ENOSPC, syscall.EDQUOT}},
	{connect.CodeNotFound, "", []error{fs.ErrNotExist}},
	{connect.CodeAlreadyExists, "", []error{fs.ErrExist}},
	{connect.CodePermissionDenied, "", []error{fs.ErrPermission, syscall.EROFS}},
	{connect.CodeInvalidArgument, "", []error{
		proc.ErrInvalid, proc.ErrNoTerminal,
		syscall.EISDIR, syscall.ENOTDIR, syscall.EINVAL, syscall.ENAMETOOLONG, syscall.ELOOP, syscall.ENXIO, syscall.EBUSY,
	}},
}

func classify(err error) *connect.Error {
	if known, ok := errors.AsType[*connect.Error](err); ok {
		return known
	}
	for _, class := range classes {
		for _, cause := range class.causes {
			if errors.Is(err, cause) {
				refusal := refuse(class.code, "%v", err)
				if class.reason != "" {
					refusal.Meta().Set(envd.ReasonHeader, class.reason)
				}
				return refusal
			}
		}
	}
	return refuse(connect.CodeInternal, "%v", err)
}

var statuses = map[connect.Code]int{
	connect.CodeInvalidArgument:  http.StatusBadRequest,
	connect.CodeUnauthenticated:  http.StatusUnauthorized,
	connect.CodePermissionDenied: http.StatusForbidden,
	connect.CodeNotFound:         http.StatusNotFound,
	connect.CodeAlreadyExists:    http.StatusConflict,
}

// writeError answers a call that is plain HTTP.
func writeError(w http.ResponseWriter, err error) {
	refusal := classify(err)
	body := envd.ErrorBody{Code: cmp.Or(statuses[refusal.Code()], http.StatusInternalServerError), Message: refusal.Message()}
	if refusal.Meta().Get(envd.ReasonHeader) == envd.ReasonDiskFull {
		body = envd.ErrorBody{Code: http.StatusInsufficientStorage, Message: "the sandbox's disk is full: " + body.Message}
	}
	writeJSON(w, body.Code, body)
}
