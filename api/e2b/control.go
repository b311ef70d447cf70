package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

const (
	maxRequestBytes   = 1 << 20
	unsupportedPrefix = "not supported by yurt: "
)

// call is one authenticated request to the control plane.
type call struct {
	*http.Request
	w      http.ResponseWriter
	caller auth.Caller
}

func (a *adapter) controlRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, to := range a.routes() {
		mux.Handle(pattern, telemetry.Route(pattern, a.authenticated(to).ServeHTTP))
	}
	mux.HandleFunc("PUT "+uploadRoute, telemetry.Route("PUT "+uploadRoute, a.putUpload))
	// A 404 would pass for "no such sandbox" or "no such template", so what is missing says so.
	for feature, patterns := range map[string][]string{
		"publishing a template; the operator builds shared ones": {"PATCH /templates/{id}", "PATCH /v2/templates/{id}"},
		"volumes":                     {"/volumes", "/volumes/", "/volumecontent/"},
		"teams; an API key is enough": {"/teams", "/teams/"},
		"":                            {"/sandboxes", "/sandboxes/", "/secrets", "/secrets/", "/snapshots", "/templates", "/templates/", "/default-templates", "/v2/", "/v3/", "/unstable/", "/events/"},
	} {
		for _, pattern := range patterns {
			mux.HandleFunc(pattern, telemetry.Route("other", func(w http.ResponseWriter, r *http.Request) {
				if feature == "" {
					a.fail(w, r, unsupported(r.Method+" "+r.URL.EscapedPath()))
					return
				}
				a.fail(w, r, unsupported(feature))
			}))
		}
	}
	return mux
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

// replyWithPage takes all items, in the order of their keys. A page follows a key, so it is right even if items came or went since the last.
func replyWithPage[Item any](c call, all []Item, key func(Item) string) error {
	limit, err := c.number("limit", 0)
	if err != nil {
		return err
	}
	limit = min(cmp.Or(limit, spec.MaxPageSize), spec.MaxPageSize)
	after := c.URL.Query().Get("nextToken")
	all = slices.DeleteFunc(all, func(item Item) bool { return key(item) <= after })
	if len(all) > int(limit) {
		all = all[:limit]
		c.w.Header().Set(nextTokenHeader, key(all[limit-1]))
	}
	return c.reply(http.StatusOK, all)
}

func (c call) reply(status int, body any) error {
	writeJSON(c.w, status, body)
	return nil
}

// done answers with no content unless err is set.
func (c call) done(err error) error {
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only when the client has left
}

type errorBody struct {
	Code      int        `json:"code"`
	Message   string     `json:"message"`
	ErrorCode fault.Code `json:"error_code"`
	Limit     string     `json:"limit,omitempty"`
}

func (a *adapter) fail(w http.ResponseWriter, r *http.Request, err error) {
	auditlog.Fail(r.Context(), err)
	body := a.errorOf(r, err)
	if body.Limit != "" {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, body.Code, body)
}

// errorOf returns what the caller may see of err, and logs what only the operator may.
func (a *adapter) errorOf(r *http.Request, err error) errorBody {
	public := fault.Public(err)
	status := public.Code.Status()
	if status >= http.StatusInternalServerError && public.Code != fault.NoCapacity && r.Context().Err() == nil {
		a.log.Error("E2B request failed", "method", r.Method, "path", r.URL.Path, "error", err)
	}
	if public.Code == fault.Unsupported && !strings.HasPrefix(public.Message, unsupportedPrefix) {
		public.Message = unsupportedPrefix + public.Message
	}
	return errorBody{Code: status, Message: public.Message, ErrorCode: public.Code, Limit: public.Limit}
}
