package sim

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/leader"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

type object struct {
	data     []byte
	modified time.Time
}

// fakeBucket is one process's way to the store.
type fakeBucket struct{ *process }

func (b fakeBucket) Put(ctx context.Context, key string, data []byte) error {
	data = slices.Clone(data)
	return b.do(ctx, toStore, "put "+key, func() error {
		b.w.objects[key] = object{data, time.Now()}
		return nil
	})
}

func (b fakeBucket) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	return get(ctx, b.process, toStore, "get "+key, func() (io.ReadCloser, error) {
		if found, ok := b.w.objects[key]; ok {
			return objectReader{bytes.NewReader(found.data), found.modified}, nil
		}
		return nil, fs.ErrNotExist
	})
}

func (b fakeBucket) GetRange(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	return get(ctx, b.process, toStore, "get a range of "+key, func() ([]byte, error) {
		if found, ok := b.w.objects[key]; ok {
			return io.ReadAll(io.NewSectionReader(bytes.NewReader(found.data), offset, length))
		}
		return nil, fs.ErrNotExist
	})
}

type objectReader struct {
	io.Reader
	modified time.Time
}

func (objectReader) Close() error    { return nil }
func (r objectReader) Stamp() string { return strconv.FormatInt(r.modified.UnixNano(), 10) }

func (b fakeBucket) Delete(ctx context.Context, key string) error {
	return b.do(ctx, toStore, "delete "+key, func() error {
		delete(b.w.objects, key)
		return nil
	})
}

func (b fakeBucket) List(ctx context.Context, prefix string) ([]bucket.Object, error) {
	all, err := b.Walk(ctx, prefix)
	return slices.DeleteFunc(all, func(o bucket.Object) bool { return strings.Contains(o.Key[len(prefix):], "/") }), err
}

func (b fakeBucket) Walk(ctx context.Context, prefix string) ([]bucket.Object, error) {
	return get(ctx, b.process, toStore, "list "+prefix, func() (found []bucket.Object, _ error) {
		for key, o := range b.w.objects {
			if strings.HasPrefix(key, prefix) {
				found = append(found, bucket.Object{Key: key, Size: int64(len(o.data)), Modified: o.modified})
			}
		}
		slices.SortFunc(found, func(a, b bucket.Object) int { return cmp.Compare(a.Key, b.Key) })
		return found, nil
	})
}

func (b fakeBucket) Folders(ctx context.Context) (folders []string, _ error) {
	all, err := b.Walk(ctx, "")
	for _, o := range all {
		folder, _, _ := strings.Cut(o.Key, "/")
		folders = append(folders, folder)
	}
	return slices.Compact(folders), err
}

// fakeVault wraps keys by doing nothing to them. The simulation has no secrets, so it gets none of the leader's other calls.
type fakeVault struct {
	leader.Vault
	from *process
}

func (v fakeVault) ask(ctx context.Context, what string) error {
	if err := v.from.do(ctx, toVault, what, func() error { return nil }); err != nil {
		return fault.Wrap(err, fault.Unavailable, "Vault does not answer")
	}
	return nil
}

func (v fakeVault) TokenKey(ctx context.Context, _ string) ([]byte, error) {
	return make([]byte, 32), v.ask(ctx, "token key")
}

// fakeKey is one allocation's access to the tenant's key.
type fakeKey struct {
	fakeVault
	alloc string
}

func (k fakeKey) Wrap(ctx context.Context, key []byte) (string, error) {
	return hex.EncodeToString(key), k.ask(ctx, "wrap "+k.alloc)
}

func (k fakeKey) Unwrap(ctx context.Context, wrapped, _ string) ([]byte, string, error) {
	key, err := hex.DecodeString(wrapped)
	return key, "", cmp.Or(err, k.ask(ctx, "unwrap "+k.alloc))
}

func (fakeKey) Close(context.Context) error { return nil }
