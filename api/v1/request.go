package v1

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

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
