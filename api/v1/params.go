package v1

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/oapi-codegen/runtime"

	"github.com/yurt-sandbox/yurt/internal/fault"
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
			// To the guest it is the home directory, which an unset variable should not remove.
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
	return badParameter(name, runtime.BindQueryParameter("form", explode, options != "omitempty", name, c.URL.Query(), field))
}

// pathNumber reads a wildcard of the path.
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
