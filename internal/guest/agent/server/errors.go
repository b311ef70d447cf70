package server

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"syscall"

	"connectrpc.com/connect"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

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
