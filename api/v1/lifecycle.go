package v1

import (
	"reflect"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// The lifecycle's settings are copied by name, so that a new one needs no code here. A field X of package spec is the
// field X of package model, or XSeconds if it is a time.Duration. A test checks that each has its counterpart.

func lifecycleRequest(given model.LifecycleRequest) (request spec.LifecycleRequest, _ error) {
	from := reflect.ValueOf(given)
	for field, to := range reflect.ValueOf(&request).Elem().Fields() {
		if field.Type != reflect.TypeFor[*time.Duration]() {
			to.Set(from.FieldByName(field.Name))
		} else if count := from.FieldByName(field.Name + "Seconds").Interface().(*int); count != nil {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			duration, err := seconds(name+"_seconds", *count, 0)
			if err != nil {
				return request, err
			}
			to.Set(reflect.ValueOf(&duration))
		}
	}
	return request, nil
}

func lifecycleOf(l spec.Lifecycle) (shown model.Lifecycle) {
	to := reflect.ValueOf(&shown).Elem()
	for field, from := range reflect.ValueOf(l).Fields() {
		if duration, ok := from.Interface().(time.Duration); ok {
			to.FieldByName(field.Name + "Seconds").SetInt(int64(duration / time.Second))
		} else {
			to.FieldByName(field.Name).Set(from)
		}
	}
	return shown
}
