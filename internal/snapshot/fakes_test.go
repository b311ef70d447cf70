package snapshot

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

// memory is the content of a bucket.
type memory struct {
	mu      sync.Mutex
	objects map[string]object
}

type object struct {
	data     []byte
	modified time.Time
}

func (m *memory) set(key string, data []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.objects[key] = (object{slices.Clone(data), time.Now()}); data == nil {
		delete(m.objects, key)
	}
}

func (m *memory) get(key string) object {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.objects[key]
}

func (m *memory) keys(prefix string) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.objects)), func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

// interceptor stands between a process and the bucket. The call takes effect if and when it calls apply.
type interceptor func(verb, key string, apply func()) error

// link is one process's way to a memory.
type link struct {
	*memory
	intercept interceptor
}

func (l *link) do(ctx context.Context, verb, key string, apply func()) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if l.intercept != nil {
		return l.intercept(verb, key, apply)
	}
	apply()
	return nil
}

func (l *link) Put(ctx context.Context, key string, data []byte) error {
	return l.do(ctx, "put", key, func() { l.set(key, data) })
}

func (l *link) Delete(ctx context.Context, key string) error {
	return l.do(ctx, "delete", key, func() { l.set(key, nil) })
}

func (l *link) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	var found object
	if err := l.do(ctx, "get", key, func() { found = l.get(key) }); err != nil {
		return nil, err
	} else if found.data == nil {
		return nil, fs.ErrNotExist
	}
	return io.NopCloser(bytes.NewReader(found.data)), nil
}

func (l *link) GetRange(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	if _, err := l.Get(ctx, key); err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(bytes.NewReader(l.get(key).data), offset, length))
}

func (l *link) List(ctx context.Context, prefix string) (objects []bucket.Object, err error) {
	err = l.do(ctx, "list", prefix, func() {
		for _, key := range l.keys(prefix) {
			found := l.get(key)
			objects = append(objects, bucket.Object{Key: key, Size: int64(len(found.data)), Modified: found.modified, ETag: fmt.Sprint(crc32.ChecksumIEEE(found.data))})
		}
	})
	return objects, err
}

func (l *link) Walk(ctx context.Context, folder string) ([]bucket.Object, error) {
	return l.List(ctx, folder)
}

func (l *link) Folders(context.Context) (names []string, _ error) {
	for _, key := range l.keys("") {
		name, _, _ := strings.Cut(key, "/")
		names = append(names, name)
	}
	return slices.Compact(names), nil
}

// transit wraps as Vault does, in versions, but hides nothing. The package vault tests the real one.
type transit struct {
	version, minVersion atomic.Int32
	revoked, down       atomic.Bool
}

var errRefused = fault.New(fault.KeyRevoked, "refused")

func (v *transit) state() error {
	if v.down.Load() {
		return fault.New(fault.Unavailable, "down")
	} else if v.revoked.Load() {
		return errRefused
	}
	return nil
}

func (v *transit) Wrap(_ context.Context, dataKey []byte) (string, error) {
	return fmt.Sprintf("%d:%x", v.version.Load(), dataKey), v.state()
}

func (v *transit) Unwrap(_ context.Context, wrapped, _ string) ([]byte, string, error) {
	if err := v.state(); err != nil {
		return nil, "", err
	}
	var version int32
	var text string
	if _, err := fmt.Sscanf(wrapped, "%d:%s", &version, &text); err != nil || version < v.minVersion.Load() {
		return nil, "", errRefused
	}
	key, err := hex.DecodeString(text)
	return key, "transit", err
}
