package v1

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/oapi-codegen/runtime"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

// handler decodes a request and serves it. If serve returns an error, it must not have replied.
type handler struct {
	serve   func(call) error
	query   []string // the names of the query parameters that it takes
	keyless bool
}

// withParams decodes the query and the headers into Params, a type that is generated from api/openapi.yaml.
func withParams[Params any](serve func(call, Params) error) handler {
	var known []string
	for field := range reflect.TypeFor[Params]().Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("form"), ","); name != "" { // a header has none
			known = append(known, name)
		}
	}
	slices.Sort(known)
	return handler{query: known, serve: func(c call) error {
		if err := checkQuery(c.URL.RawQuery, known); err != nil {
			return err
		}
		var params Params
		for field, value := range reflect.ValueOf(&params).Elem().Fields() {
			if err := c.bind(field.Tag, value.Addr().Interface()); err != nil {
				return err
			}
		}
		return serve(c, params)
	}}
}

// plain is for a route that takes no query.
func plain(serve func(call) error) handler {
	return withParams(func(c call, _ struct{}) error { return serve(c) })
}

// withBody is for a route that takes a JSON body and no query.
func withBody[Body any](serve func(call, Body) error) handler {
	return plain(func(c call) error {
		var body Body
		if err := c.decode(&body); err != nil {
			return err
		}
		return serve(c, body)
	})
}

// keyless is for a route that checks a signature in place of an API key.
func keyless(h handler) handler {
	h.keyless = true
	return h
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
			// The guest takes an empty path for the home directory, which a caller's unset variable should not remove.
			return fault.New(fault.Invalid, `the parameter %q is empty; the home directory is "."`, name)
		}
	}
	return nil
}

// bind sets one field of a generated Params type, from the query parameter or else the header that its tag names.
func (c call) bind(tag reflect.StructTag, field any) error {
	name, options, _ := strings.Cut(tag.Get("form"), ",")
	if name == "" {
		name, _, _ = strings.Cut(tag.Get("json"), ",")
		if count := len(c.Header.Values(name)); count > 1 {
			return fault.Invalidf("Expected one value for %s, got %d", name, count)
		}
		return badParameter(name, runtime.BindStringToObject(c.Header.Get(name), field))
	}
	const explode = true // a list repeats its name
	return badParameter(name, runtime.BindQueryParameterWithOptions("form", explode, options != "omitempty", name, c.URL.Query(), field, runtime.BindQueryParameterOptions{}))
}

func (c call) pathNumber(name string) (number int, _ error) {
	err := runtime.BindStringToObject(c.PathValue(name), &number)
	return number, badParameter(name, err)
}

func badParameter(name string, err error) error {
	if _, missing := errors.AsType[*runtime.RequiredParameterError](err); missing {
		return fault.Invalidf("the parameter %q is required", name)
	} else if err != nil {
		return fault.Invalidf("%.300s", fmt.Sprintf("Invalid format for parameter %s: %v", name, err))
	}
	return nil
}

// positive checks a query parameter that was given, and returns fallback for one that was not.
func (c call) positive(name string, value, fallback int) (int, error) {
	if !c.URL.Query().Has(name) {
		return fallback, nil
	}
	return value, inRange(name, value, 1, math.MaxInt32)
}

const (
	maxJSONBytes    = 1 << 20
	jsonReadTimeout = time.Minute
)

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

// decode reads the JSON body into request, which keeps what the body leaves out.
func (c call) decode(request any) error {
	// A writer that cannot set deadlines only loses the guard against a stalled client.
	control := http.NewResponseController(c.w)
	_ = control.SetReadDeadline(time.Now().Add(jsonReadTimeout))
	body, err := io.ReadAll(http.MaxBytesReader(c.w, c.Body, maxJSONBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return fault.New(fault.TooLarge, "the body is larger than the limit of %d bytes", maxJSONBytes)
	} else if err != nil {
		return fault.Wrap(err, fault.Invalid, "the body did not arrive whole")
	}
	_ = control.SetReadDeadline(time.Time{})
	return decodeJSON(body, request)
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
