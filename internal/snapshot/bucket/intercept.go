package bucket

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// Instrumented counts, times and traces the calls to a bucket.
func Instrumented(b Bucket) Bucket {
	return intercepted{b, func(ctx context.Context, action string, call func() error) error {
		done := telemetry.Reach(ctx, "store", action)
		err := call()
		done(err != nil && !errors.Is(err, fs.ErrNotExist))
		return err
	}}
}

// Guarded asks allow before each change to a bucket, and fails with its error. Reads need no permission.
func Guarded(b Bucket, allow func(context.Context) error) Bucket {
	return intercepted{b, func(ctx context.Context, action string, call func() error) error {
		if action == actionPut || action == actionDelete {
			if err := allow(ctx); err != nil {
				return err
			}
		}
		return call()
	}}
}

// The kinds of call, as the metrics label them.
const actionPut, actionGet, actionList, actionDelete = "put", "get", "list", "delete"

// intercepted passes each call to next through around, which may refuse it, time it or repeat it.
type intercepted struct {
	next   Bucket
	around func(ctx context.Context, action string, call func() error) error
}

func (b intercepted) Put(ctx context.Context, key string, data []byte) error {
	return b.around(ctx, actionPut, func() error { return b.next.Put(ctx, key, data) })
}

func (b intercepted) Get(ctx context.Context, key string) (object io.ReadCloser, err error) {
	err = b.around(ctx, actionGet, func() error { object, err = b.next.Get(ctx, key); return err })
	return object, err
}

func (b intercepted) List(ctx context.Context, prefix string) (objects []Object, err error) {
	err = b.around(ctx, actionList, func() error { objects, err = b.next.List(ctx, prefix); return err })
	return objects, err
}

func (b intercepted) Walk(ctx context.Context, folder string) (objects []Object, err error) {
	err = b.around(ctx, actionList, func() error { objects, err = b.next.Walk(ctx, folder); return err })
	return objects, err
}

func (b intercepted) Folders(ctx context.Context) (folders []string, err error) {
	err = b.around(ctx, actionList, func() error { folders, err = b.next.Folders(ctx); return err })
	return folders, err
}

func (b intercepted) Delete(ctx context.Context, key string) error {
	return b.around(ctx, actionDelete, func() error { return b.next.Delete(ctx, key) })
}
