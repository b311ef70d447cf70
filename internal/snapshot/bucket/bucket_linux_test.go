package bucket_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket/buckettest"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, location string) bucket.Bucket {
	t.Helper()
	b, err := bucket.Open(t.Context(), location)
	ok(t, err)
	return b
}

func get(t *testing.T, b bucket.Bucket, key string) ([]byte, error) {
	object, err := b.Get(t.Context(), key)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	return io.ReadAll(object)
}

func wantListing(t *testing.T, b bucket.Bucket, prefix string, want ...string) {
	t.Helper()
	objects, err := b.List(t.Context(), prefix)
	var keys []string
	for _, object := range objects {
		if keys = append(keys, object.Key); object.Size != 1 || time.Since(object.Modified).Abs() > time.Hour {
			t.Errorf("the listing has %+v", object)
		}
	}
	if slices.Sort(keys); err != nil || !slices.Equal(keys, want) {
		t.Errorf("%q lists %q, %v; want %q", prefix, keys, err, want)
	}
}

// suite is what the store needs of a bucket. Each test gets an empty one.
var suite = map[string]func(*testing.T, bucket.Bucket){
	"an object is put, replaced and deleted": func(t *testing.T, b bucket.Bucket) {
		large := make([]byte, 9<<20)
		rand.Read(large)
		for _, data := range [][]byte{large, []byte("small")} {
			ok(t, b.Put(t.Context(), "a/b/c", data))
			if got, err := get(t, b, "a/b/c"); err != nil || !bytes.Equal(got, data) {
				t.Errorf("got %d bytes, %v; want %d", len(got), err, len(data))
			}
		}
		for _, key := range []string{"a/b/c", "a/b/c", "never/was"} {
			ok(t, b.Delete(t.Context(), key))
			if _, err := get(t, b, key); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%s gives %v", key, err)
			}
		}
	},
	"a range is read, up to the object's end": func(t *testing.T, b bucket.Bucket) {
		ok(t, b.Put(t.Context(), "a/b", []byte("0123456789")))
		for want, part := range map[string][2]int64{"0": {0, 1}, "345": {3, 3}, "89": {8, 5}} {
			if got, err := b.GetRange(t.Context(), "a/b", part[0], part[1]); err != nil || string(got) != want {
				t.Errorf("the range %v is %q, %v; want %q", part, got, err, want)
			}
		}
		if _, err := b.GetRange(t.Context(), "never/was", 0, 1); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a range of no object gives %v", err)
		}
	},
	"a listing has one folder's objects": func(t *testing.T, b bucket.Bucket) {
		wantListing(t, b, "a/b/")
		odd := "a/b/x~y=1.2@3%2E+"
		for _, key := range []string{"a/b/w", odd, "a/b/xz", "a/b/x-deeper/c", "a/b2/x", "d%2E/e/f"} {
			ok(t, b.Put(t.Context(), key, []byte{1}))
		}
		wantListing(t, b, "a/b/", "a/b/w", "a/b/xz", odd)
		wantListing(t, b, "a/b/x~y=1.2@", odd)
		if folders, err := b.Folders(t.Context()); err != nil || !slices.Equal(folders, []string{"a", "d%2E"}) {
			t.Errorf("the folders are %q, %v", folders, err)
		}
	},
	"a walk has all of one folder, and no ETag outlives its content": func(t *testing.T, b bucket.Bucket) {
		for _, key := range []string{"a/b/c", "a/d", "a2/b/c"} {
			ok(t, b.Put(t.Context(), key, []byte{1}))
		}
		before, err := b.List(t.Context(), "a/d")
		ok(t, err)
		ok(t, b.Put(t.Context(), "a/d", []byte{2}))
		objects, err := b.Walk(t.Context(), "a/")
		ok(t, err)
		var keys []string
		for _, object := range objects {
			if keys = append(keys, object.Key); object.Key == "a/d" && object.ETag != "" && object.ETag == before[0].ETag {
				t.Errorf("the ETag is still %s", object.ETag)
			}
		}
		if slices.Sort(keys); !slices.Equal(keys, []string{"a/b/c", "a/d"}) {
			t.Errorf("the walk has %q", keys)
		}
	},
	"a reader never sees half of a replacement": func(t *testing.T, b bucket.Bucket) {
		ok(t, b.Put(t.Context(), "a/b", make([]byte, 1<<16)))
		var writers errgroup.Group
		writers.SetLimit(1)
		for i := range 20 {
			writers.Go(func() error { return b.Put(t.Context(), "a/b", bytes.Repeat([]byte{byte(i)}, 1<<16)) })
			if got, err := get(t, b, "a/b"); err == nil && (len(got) != 1<<16 || bytes.Count(got, got[:1]) != len(got)) || errors.Is(err, fs.ErrNotExist) {
				t.Errorf("read %d mixed bytes, %v", len(got), err)
			}
		}
		ok(t, writers.Wait())
	},
	"a cancelled put stores nothing": func(t *testing.T, b bucket.Bucket) {
		ctx, cancel := context.WithCancel(t.Context())
		if cancel(); b.Put(ctx, "a/b", []byte{1}) == nil {
			t.Error("it succeeded")
		}
		wantListing(t, b, "a/")
	},
}

func TestDirectory(t *testing.T) {
	for name, test := range suite {
		t.Run(name, func(t *testing.T) { test(t, open(t, "file://"+filepath.Join(t.TempDir(), "new"))) })
	}
	t.Run("what a crash left is hidden, and later removed", func(t *testing.T) {
		dir := t.TempDir()
		b := open(t, dir)
		ok(t, b.Put(t.Context(), "a/b", []byte{1}))
		ok(t, errors.Join(os.WriteFile(dir+"/a/.new", nil, 0o600), os.WriteFile(dir+"/a/.old", nil, 0o600), os.Chtimes(dir+"/a/.old", time.Time{}, time.Unix(1, 0))))
		wantListing(t, b, "a/", "a/b")
		if left, _ := filepath.Glob(dir + "/a/.*"); !slices.Equal(left, []string{dir + "/a/.new"}) {
			t.Errorf("%q are left", left)
		}
	})
}

func TestS3(t *testing.T) {
	server := buckettest.Start(t)
	t.Setenv("AWS_ACCESS_KEY_ID", server.KeyID)
	t.Setenv("AWS_SECRET_ACCESS_KEY", server.Key)
	t.Setenv("AWS_SESSION_TOKEN", "")
	for name, test := range suite {
		t.Run(name, func(t *testing.T) { test(t, open(t, server.URL("under/"+rand.Text()))) })
	}
	t.Run("a listing is whole, or an error", func(t *testing.T) {
		b := open(t, server.URL(""))
		var keys []string
		var writers errgroup.Group
		writers.SetLimit(8)
		for i := range 1010 { // more than a page
			key := fmt.Sprintf("many/%04d", i)
			keys = append(keys, key)
			writers.Go(func() error { return b.Put(t.Context(), key, []byte{1}) })
		}
		ok(t, writers.Wait())
		wantListing(t, b, "many/", keys...)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := b.List(ctx, "many/"); err == nil {
			t.Error("a cancelled listing succeeded")
		}
	})
	t.Run("a wrong key is not a missing object", func(t *testing.T) {
		t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
		b := open(t, server.URL(""))
		_, listErr := b.List(t.Context(), "a/")
		if _, err := get(t, b, "a/b"); err == nil || errors.Is(err, fs.ErrNotExist) || listErr == nil {
			t.Errorf("got %v and %v", err, listErr)
		}
	})
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	for location, want := range map[string]string{
		"":                                       "neither an absolute path",
		"relative/dir":                           "neither an absolute path",
		"file://host/dir":                        "neither an absolute path",
		"gs://bucket":                            "neither an absolute path",
		"s3://id:hunter2@bucket":                 "AWS_*",
		"s3://b":                                 "bucket",
		"s3://bucket?secret=hunter2":             `has "secret"`,
		"s3://bucket?credentials=hunter2":        `has "credentials"`,
		"s3://bucket?region=a&region=b":          "one value",
		"s3://bucket?region=%zz":                 "malformed",
		"s3://bucket?endpoint=127.0.0.1:1":       "https://HOST",
		"s3://bucket?endpoint=http://[::1]/path": "https://HOST",
		"s3://bucket?endpoint=http://a:hunter2@[::1]": "https://HOST",
	} {
		if _, err := bucket.Open(t.Context(), location); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives %v, want %q", location, err, want)
		}
	}
}
