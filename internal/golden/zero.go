package golden

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"
)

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
