package bucket

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// Watched counts, times and traces the calls to a bucket.
func Watched(b Bucket) Bucket { return watched{b} }

type watched struct{ Bucket }

func watch(ctx context.Context, action string) func(*error) {
	done := telemetry.Reach(ctx, "store", action)
	return func(err *error) { done(*err != nil && !errors.Is(*err, fs.ErrNotExist)) }
}

func (w watched) Put(ctx context.Context, key string, data []byte) (err error) {
	defer watch(ctx, "put")(&err)
	return w.Bucket.Put(ctx, key, data)
}

func (w watched) Get(ctx context.Context, key string) (_ io.ReadCloser, err error) {
	defer watch(ctx, "get")(&err)
	return w.Bucket.Get(ctx, key)
}

func (w watched) List(ctx context.Context, prefix string) (_ []Object, err error) {
	defer watch(ctx, "list")(&err)
	return w.Bucket.List(ctx, prefix)
}

func (w watched) Walk(ctx context.Context, folder string) (_ []Object, err error) {
	defer watch(ctx, "list")(&err)
	return w.Bucket.Walk(ctx, folder)
}

func (w watched) Folders(ctx context.Context) (_ []string, err error) {
	defer watch(ctx, "list")(&err)
	return w.Bucket.Folders(ctx)
}

func (w watched) Delete(ctx context.Context, key string) (err error) {
	defer watch(ctx, "delete")(&err)
	return w.Bucket.Delete(ctx, key)
}
