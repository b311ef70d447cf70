// Package bucket moves bytes to and from a directory or S3. It knows nothing of what they mean.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"path/filepath"
	"time"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// Bucket holds objects under keys such as "a/b". It is safe for concurrent use.
type Bucket interface {
	// Put stores an object whole or not at all, and returns once it would survive a power cut.
	Put(ctx context.Context, key string, data []byte) error
	// Get gives an error that matches fs.ErrNotExist if there is no such object.
	Get(ctx context.Context, key string) (io.ReadCloser, error)
	// GetRange is Get for length bytes from offset on. It gives fewer if the object ends among them.
	GetRange(ctx context.Context, key string, offset, length int64) ([]byte, error)
	// List returns the objects whose key is prefix and then no further slash. It sees every finished Put.
	List(ctx context.Context, prefix string) ([]Object, error)
	// Walk returns all the objects under a folder such as "a/", at any depth.
	Walk(ctx context.Context, folder string) ([]Object, error)
	// Folders returns the first parts of all keys.
	Folders(ctx context.Context) ([]string, error)
	// Delete succeeds if there is no such object.
	Delete(ctx context.Context, key string) error
}

type Object struct {
	Key      string
	Size     int64
	Modified time.Time
	// ETag differs whenever the content does. It is empty if the store cannot promise that.
	ETag string
}

// Open takes an absolute path, file:///PATH or s3://BUCKET/PREFIX. It touches no network.
func Open(ctx context.Context, location string) (Bucket, error) { return OpenWith(ctx, location, nil) }

// OpenWith is Open for a caller that can serve credentials=vault.
func OpenWith(_ context.Context, location string, keys KeySource) (Bucket, error) {
	if filepath.IsAbs(location) {
		return dir(location), nil
	}
	u, err := url.Parse(location)
	switch {
	case err != nil || u.User != nil:
		// The text is not repeated, since it may hold a key.
		return nil, fmt.Errorf("the snapshot store is not a URL without credentials; give those in the AWS_* variables")
	case u.Scheme == "file" && u.Host == "" && u.RawQuery == "" && filepath.IsAbs(u.Path):
		return dir(u.Path), nil
	case u.Scheme == "s3" && u.Host != "":
		return openS3(u, keys)
	}
	return nil, fmt.Errorf("the snapshot store %q is neither an absolute path nor s3://BUCKET/PREFIX", location)
}

// Stamp takes what Get returned, and gives a text that changes whenever the object is written to. It reads none of the content.
func Stamp(object io.ReadCloser) string {
	switch object := object.(type) {
	case interface{ Stamp() string }:
		return object.Stamp()
	case fs.File:
		if info, err := object.Stat(); err == nil {
			return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
		}
	}
	return ""
}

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

func (b intercepted) GetRange(ctx context.Context, key string, offset, length int64) (data []byte, err error) {
	err = b.around(ctx, actionGet, func() error { data, err = b.next.GetRange(ctx, key, offset, length); return err })
	return data, err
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
