package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

const (
	maxRequestBytes   = 1 << 20
	unsupportedPrefix = "not supported by yurt: "
)

type call struct {
	*http.Request
	w      http.ResponseWriter
	log    *slog.Logger
	caller auth.Caller // has no rights unless the route takes an API key
}

// id returns the sandbox, template or secret that the path names.
func (c call) id() string { return c.PathValue("id") }

func withBody[Body any](serve func(call, Body) error) func(call) error {
	return func(c call) error {
		var body Body
		if err := c.decode(&body); err != nil {
			return err
		}
		return serve(c, body)
	}
}

func unsupported(feature string) error {
	return fault.New(fault.Unsupported, "%s%s", unsupportedPrefix, feature)
}

// decode reads the body, if there is one. Unknown fields pass, since SDK releases add them.
func (c call) decode(into any) error {
	err := json.NewDecoder(http.MaxBytesReader(c.w, c.Body, maxRequestBytes)).Decode(into)
	if err == nil || errors.Is(err, io.EOF) {
		return nil
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return fault.New(fault.TooLarge, "the request is over %d bytes", maxRequestBytes)
	}
	// The decoder's own messages quote the body, which may hold a secret.
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fault.New(fault.Invalid, "the request's field %q has the wrong type or is out of range", mismatch.Field)
	}
	if fault.CodeOf(err) != fault.Internal {
		return err
	}
	return fault.New(fault.Invalid, "the request is not valid JSON")
}

// number reads a query parameter that must not be negative.
func (c call) number(name string, absent int64) (int64, error) {
	text := c.URL.Query().Get(name)
	if text == "" {
		return absent, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, fault.New(fault.Invalid, "%s must be a whole number that is not negative", name)
	}
	return n, nil
}

// words reads a query parameter that may be repeated, or hold several values with commas between them.
func (c call) words(name string) []string {
	return strings.FieldsFunc(strings.Join(c.URL.Query()[name], ","), func(r rune) bool { return r == ',' })
}

// replyWithPage is reply for one page of all, which is sorted by key. A page follows a key, so it is right even if items came or went since the last.
func replyWithPage[Item any](c call, all []Item, key func(Item) string, err error) error {
	limit, limitErr := c.number("limit", 0)
	if err := cmp.Or(err, limitErr); err != nil {
		return err
	}
	limit = min(cmp.Or(limit, spec.MaxPageSize), spec.MaxPageSize)
	after := c.URL.Query().Get("nextToken")
	all = slices.DeleteFunc(all, func(item Item) bool { return key(item) <= after })
	if len(all) > int(limit) {
		return c.replyWithNext(all[:limit], key(all[limit-1]), nil)
	}
	return c.replyWithNext(all, "", nil)
}

// reply sends body. If err is set, reply sends nothing and returns err.
func (c call) reply(status int, body any, err error) error {
	if err == nil {
		rest.WriteJSON(c.w, status, body)
	}
	return err
}

// replyWithNext is reply for one page of a list. next is the token of the next page, or "" on the last.
func (c call) replyWithNext(items any, next string, err error) error {
	if err == nil && next != "" {
		c.w.Header().Set(nextTokenHeader, next)
	}
	return c.reply(http.StatusOK, items, err)
}

// done answers with no content unless err is set.
func (c call) done(err error) error {
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

type errorBody struct {
	Code      int        `json:"code"`
	Message   string     `json:"message"`
	ErrorCode fault.Code `json:"error_code,omitempty"`
	Limit     string     `json:"limit,omitempty"`
}

func (c call) fail(err error) {
	auditlog.Fail(c.Context(), err)
	body := c.errorOf(err)
	if errors.Is(err, errBadSignature) || errors.Is(err, errExpiredSignature) {
		body.ErrorCode = ""
	}
	if body.Limit != "" {
		c.w.Header().Set("Retry-After", "1")
	}
	rest.WriteJSON(c.w, body.Code, body)
}

// errorOf returns what the caller may see of err, and logs what only the operator may.
func (c call) errorOf(err error) errorBody {
	public := fault.Public(err)
	status := public.Code.Status()
	if status >= http.StatusInternalServerError && public.Code != fault.NoCapacity && c.Context().Err() == nil {
		c.log.Error("E2B request failed", "method", c.Method, "path", c.URL.Path, "error", err)
	}
	if public.Code == fault.Unsupported && !strings.HasPrefix(public.Message, unsupportedPrefix) {
		public.Message = unsupportedPrefix + public.Message
	}
	return errorBody{Code: status, Message: public.Message, ErrorCode: public.Code, Limit: public.Limit}
}
