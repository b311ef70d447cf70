package v1

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"math"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

const (
	maxJSONBytes    = 1 << 20
	jsonReadTimeout = time.Minute
)

// queryOf gives the generated type of each route's query parameters. Any other route takes none.
var queryOf = map[string]any{
	"GET /v1/sandboxes":                     model.ListSandboxesParams{},
	"GET /v1/sandboxes/{id}/logs":           model.GetLogsParams{},
	"GET /v1/sandboxes/{id}/egress/explain": model.ExplainEgressParams{},
	"GET /v1/sandboxes/{id}/files":          model.ReadFileParams{},
	"PUT /v1/sandboxes/{id}/files":          model.WriteFileParams{},
	"DELETE /v1/sandboxes/{id}/files":       model.RemoveFileParams{},
	"GET /v1/sandboxes/{id}/files/archive":  model.ReadArchiveParams{},
	"PUT /v1/sandboxes/{id}/files/archive":  model.WriteArchiveParams{},
	"GET /v1/sandboxes/{id}/files/list":     model.ListFilesParams{},
	"POST /v1/sandboxes/{id}/files/mkdir":   model.MakeDirectoryParams{},
	"POST /v1/sandboxes/{id}/files/move":    model.MoveFileParams{},
	"POST /v1/sandboxes/{id}/files/sign":    model.SignFileParams{},
	"GET /v1/sandboxes/{id}/files/stat":     model.StatFileParams{},
	"GET /v1/sandboxes/{id}/files/watch":    model.WatchFilesParams{},
	"GET /v1/events":                        model.WatchEventsParams{},
	"GET /v1/snapshots":                     model.ListSnapshotsParams{},
	"GET /v1/builds/{build}/log":            model.GetBuildLogParams{},
	"DELETE /v1/templates/{template}":       model.RemoveTemplateParams{},
	"GET /v1/signed/{id}":                   model.ReadSignedFileParams{},
	"PUT /v1/signed/{id}":                   model.WriteSignedFileParams{},
}

func queryNames(pattern string) []string {
	params, ok := queryOf[pattern]
	if !ok {
		return nil
	}
	var names []string
	for field := range reflect.TypeOf(params).Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("form"), ","); name != "" { // a header has none
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func withKnownQuery(pattern string, next http.HandlerFunc) http.HandlerFunc {
	known := queryNames(pattern)
	return func(w http.ResponseWriter, r *http.Request) {
		if err := checkQuery(r.URL.RawQuery, known); err != nil {
			fail(w, r, err)
			return
		}
		next(w, r)
	}
}

func checkQuery(raw string, known []string) error {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return fault.New(fault.Invalid, "the query is malformed: %v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch {
		case known == nil:
			return fault.New(fault.Invalid, "unknown parameter %.100q: this route takes none", name)
		case !slices.Contains(known, name):
			return fault.New(fault.Invalid, "unknown parameter %.100q: this route takes %s", name, strings.Join(known, ", "))
		case (name == "path" || name == "to") && slices.Contains(query[name], ""):
			// To the guest it is the home directory, which an unset variable should not remove.
			return fault.New(fault.Invalid, `the parameter %q is empty; the home directory is "."`, name)
		}
	}
	return nil
}

// badParameter reports what the generated code could not bind.
func badParameter(w http.ResponseWriter, r *http.Request, err error) {
	if missing, ok := errors.AsType[*RequiredParamError](err); ok {
		fail(w, r, fault.New(fault.Invalid, "the parameter %q is required", missing.ParamName))
		return
	}
	fail(w, r, fault.New(fault.Invalid, "%.300s", err))
}

// positive checks a query parameter that was given, and returns fallback for one that was not.
func positive(r *http.Request, name string, value, fallback int) (int, error) {
	if !r.URL.Query().Has(name) {
		return fallback, nil
	}
	return value, inRange(name, value, 1, math.MaxInt32)
}

func inRange(name string, value, low, high int) error {
	switch {
	case value < low:
		return fault.New(fault.Invalid, "%s is %d, and must be at least %d", name, value, low)
	case value > high:
		return fault.New(fault.Invalid, "%s is %d, and must be at most %d", name, value, high)
	}
	return nil
}

// seconds converts a number that is at least low, and too small to overflow.
func seconds(name string, value, low int) (time.Duration, error) {
	return time.Duration(value) * time.Second, inRange(name, value, low, math.MaxInt32)
}

// readJSON decodes the body into request, which keeps what the body leaves out. It reports a failure itself.
func readJSON(w http.ResponseWriter, r *http.Request, request any) bool {
	// A writer that cannot set deadlines only loses the guard against a stalled client.
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(jsonReadTimeout))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxJSONBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		err = fault.New(fault.TooLarge, "the body is larger than the limit of %d bytes", maxJSONBytes)
	} else if err != nil {
		err = fault.Wrap(err, fault.Invalid, "the body did not arrive whole")
	} else {
		_ = control.SetReadDeadline(time.Time{})
		err = decodeJSON(body, request)
	}
	if err != nil {
		fail(w, r, err)
	}
	return err == nil
}

func decodeJSON(body []byte, request any) error {
	if len(bytes.TrimSpace(body)) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(request)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return fault.New(fault.Invalid, "the body must be a JSON object")
		}
		return fault.New(fault.Invalid, "the field %.100q takes %s, not this %.50s", mismatch.Field, jsonKind(mismatch.Type), mismatch.Value)
	}
	if bad, ok := errors.AsType[*time.ParseError](err); ok {
		return fault.New(fault.Invalid, "%.100q is not a time such as 2030-01-02T15:04:05Z", bad.Value)
	}
	if err != nil {
		return fault.New(fault.Invalid, "bad JSON body: %.200s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return fault.New(fault.Invalid, "bad JSON body: something follows the object")
	}
	return nil
}

func jsonKind(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Int:
		return "a whole number"
	case reflect.Slice:
		return "an array"
	default:
		return "an object"
	}
}

// upload returns a body that is streamed on. Where it goes sets its limit.
func upload(r *http.Request) (io.Reader, error) {
	if strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/") {
		return nil, fault.New(fault.Invalid, "send the bytes themselves as the body, not a multipart form")
	}
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
		return envd.Sized{Reader: callerBody{r.Body}, Size: r.ContentLength}, nil
	case "gzip":
		content, err := gzip.NewReader(r.Body)
		if err != nil {
			return nil, fault.New(fault.Invalid, "the body is not gzip: %v", err)
		}
		return callerBody{content}, nil
	default:
		return nil, fault.New(fault.Unsupported, "the content encoding %.50q is not supported; use gzip or none", encoding)
	}
}

// callerBody marks a failure to read as the caller's, so that it is not blamed on the guest.
type callerBody struct{ body io.Reader }

func (b callerBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fault.Wrap(err, fault.Invalid, "the body is damaged or did not arrive whole")
	}
	return n, err
}
