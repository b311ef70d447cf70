// Package golden lets tests pin the formats that outlive a process: what yurt stores, and what
// two of its releases say to each other. A package's files are in its testdata/formats.
// Nothing here writes one. docs/internals/contributing.md says how a format changes.
package golden

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"
)

const folder = "testdata/formats"

// Files maps the name of each JSON file to the value that it holds.
type Files map[string]any

// Complete is Written for samples that must set every field, so that a new field cannot go unpinned.
func Complete(t *testing.T, files Files) { t.Helper(); each(t, files, complete, encodes, decodes) }

// Written checks that each value encodes to its file, and that the file decodes to it.
// The order of an object's members does not matter.
func Written(t *testing.T, files Files) { t.Helper(); each(t, files, encodes, decodes) }

// Opens checks that each file decodes to its value, with no member left over. It is for what an earlier release wrote.
func Opens(t *testing.T, files Files) { t.Helper(); each(t, files, decodes) }

func each(t *testing.T, files Files, checks ...func(path string, value any) error) {
	t.Helper()
	for name, value := range files {
		for _, check := range checks {
			if err := check(filepath.Join(folder, name), value); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

// Bytes checks got byte for byte. It is for formats that are hashed or are not JSON.
func Bytes(t *testing.T, name string, got []byte) {
	t.Helper()
	if err := compare(filepath.Join(folder, name), got, bytes.Equal); err != nil {
		t.Errorf("%s: %v", name, err)
	}
}

func Read(t *testing.T, name string) []byte {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(folder, name))
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// From decodes a file of the package in dir, so that a sample can contain one that is pinned there.
func From[T any](t *testing.T, dir, name string) (value T) {
	t.Helper()
	if err := decode(filepath.Join(dir, folder, name), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// Dir returns a new directory that has a copy of a file at the path as, for the product's own reader to find.
func Dir(t *testing.T, name, as string) string {
	t.Helper()
	dir := t.TempDir()
	path := filepath.Join(dir, as)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, Read(t, name), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Equal checks what one of the product's readers returned.
func Equal[T any](t *testing.T, got T, err error, want T) {
	t.Helper()
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v, %v\nwant %+v", got, err, want)
	}
}

// Time returns a different time for each minute, so that two fields of a sample cannot be swapped unseen.
func Time(minute int) time.Time { return time.Date(2026, 1, 2, 3, minute, 5, 6, time.UTC) }

func encodes(path string, value any) error {
	got, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return compare(path, append(got, '\n'), sameJSON)
}

func compare(path string, got []byte, same func(a, b []byte) bool) error {
	want, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("%w; for a new format, create it with:\n%s", err, got)
	}
	if !same(got, want) {
		return fmt.Errorf("the format has changed (see \"Stored formats\" in docs/internals/contributing.md), and is now:\n%s", got)
	}
	return nil
}

func sameJSON(a, b []byte) bool {
	parse := func(text []byte) (value any) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		_ = decoder.Decode(&value) // a damaged file gives nil, which no sample equals
		return value
	}
	return reflect.DeepEqual(parse(a), parse(b))
}

func decodes(path string, want any) error {
	got := reflect.New(reflect.TypeOf(want))
	if err := decode(path, got.Interface()); err != nil {
		return err
	}
	if !reflect.DeepEqual(got.Elem().Interface(), want) {
		return fmt.Errorf("it decodes to %+v\nwant %+v", got.Elem(), want)
	}
	return nil
}

func decode(path string, into any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

// AllSet returns an error that names each field which JSON encodes and which sample leaves zero or empty.
// Of the elements of a list or a map, one that sets the field is enough.
func AllSet(sample any) error {
	set := map[string]bool{}
	visit(reflect.ValueOf(sample), fmt.Sprintf("%T", sample), set)
	maps.DeleteFunc(set, func(_ string, isSet bool) bool { return isSet })
	if len(set) > 0 {
		return fmt.Errorf("the sample does not set %v, so no file pins that (see \"Stored formats\" in docs/internals/contributing.md)", slices.Sorted(maps.Keys(set)))
	}
	return nil
}

func complete(_ string, sample any) error { return AllSet(sample) }

func visit(v reflect.Value, path string, set map[string]bool) {
	switch kind := v.Kind(); {
	case kind == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
		for i := range v.NumField() {
			if field := v.Type().Field(i); (field.IsExported() || field.Anonymous) && field.Tag.Get("json") != "-" {
				visit(v.Field(i), path+"."+field.Name, set)
			}
		}
	case kind == reflect.Slice, kind == reflect.Array, kind == reflect.Map:
		set[path] = set[path] || v.Len() > 0
		for _, element := range v.Seq2() {
			visit(element, path+"[]", set)
		}
	default:
		set[path] = set[path] || !v.IsZero()
		if (kind == reflect.Pointer || kind == reflect.Interface) && !v.IsNil() {
			visit(v.Elem(), path, set)
		}
	}
}
