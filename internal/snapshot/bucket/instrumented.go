package bucket

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// Instrumented counts, times and traces the calls to a bucket.
func Instrumented(b Bucket) Bucket { return instrumented{b} }

type instrumented struct{ Bucket }

func watch(ctx context.Context, action string) func(*error) {
	done := telemetry.Reach(ctx, "store", action)
	return func(err *error) { done(*err != nil && !errors.Is(*err, fs.ErrNotExist)) }
}

func (w instrumented) Put(ctx context.Context, key string, data []byte) (err error) {
	defer watch(ctx, "put")(&err)
	return w.Bucket.Put(ctx, key, data)
}

func (w instrumented) Get(ctx context.Context, key string) (_ io.ReadCloser, err error) {
	defer watch(ctx, "get")(&err)
	return w.Bucket.Get(ctx, key)
}

func (w instrumented) List(ctx context.Context, prefix string) (_ []Object, err error) {
	defer watch(ctx, "list")(&err)
	return w.Bucket.List(ctx, prefix)
}

func (w instrumented) Walk(ctx context.Context, folder string) (_ []Object, err error) {
	defer watch(ctx, "list")(&err)
	return w.Bucket.Walk(ctx, folder)
}

func (w instrumented) Folders(ctx context.Context) (_ []string, err error) {
	defer watch(ctx, "list")(&err)
	return w.Bucket.Folders(ctx)
}

func (w instrumented) Delete(ctx context.Context, key string) (err error) {
	defer watch(ctx, "delete")(&err)
	return w.Bucket.Delete(ctx, key)
}
