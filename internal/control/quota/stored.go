package quota

import (
	"context"
	"io"
	"math"
	"time"

	"github.com/yurt-sandbox/yurt/internal/coalesce"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
)

// CheckStoreRoom fails if the tenant may store no more.
func (q *Quotas) CheckStoreRoom(ctx context.Context, c auth.Caller) error {
	_, err := q.StoreRoom(ctx, c.Tenant)
	return err
}

// A size is believed for sizeAge times as long as it took to measure, which bounds the load on the store.
const (
	sizeAge    = 20
	maxSizeAge = 5 * time.Minute
)

type measurement struct {
	bytes int64
	until time.Time
}

func (q *Quotas) sizeOf(tenant string) *coalesce.Latest[measurement] {
	sizes, _ := q.sizes.LoadOrStore(tenant, &coalesce.Latest[measurement]{Compute: func(ctx context.Context) (measurement, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxSizeAge) // a large repository takes longer than a call
		defer cancel()
		began := time.Now()
		bytes, err := q.store.Repository(tenant).Size(ctx)
		return measurement{bytes, time.Now().Add(min(sizeAge*time.Since(began), maxSizeAge))}, err
	}})
	return sizes.(*coalesce.Latest[measurement])
}

// StoreRoom returns how many more bytes the tenant may store, or fault.LimitExceeded if that is none.
func (q *Quotas) StoreRoom(ctx context.Context, tenant string) (int64, error) {
	limits, err := q.Limits(ctx, tenant)
	if err != nil || limits.StoredBytes == nil || q.store == nil {
		return math.MaxInt64, err
	}
	sizes := q.sizeOf(tenant)
	size := sizes.Cached()
	if time.Now().After(size.until) {
		if size, err = sizes.Get(ctx); err != nil {
			return 0, err
		}
	}
	if size.bytes >= *limits.StoredBytes {
		return 0, exceeded(tenant, LimitStored, *limits.StoredBytes, "it has stored %d; delete snapshots or templates, or kill paused sandboxes", size.bytes)
	}
	return *limits.StoredBytes - size.bytes, nil
}

// CheckStoredLately is StoreRoom for a create, which waits for the store only if it is likely to be refused.
func (q *Quotas) CheckStoredLately(ctx context.Context, tenant string, limits Limits) error {
	if limits.StoredBytes == nil || q.store == nil {
		return nil
	}
	sizes := q.sizeOf(tenant)
	size := sizes.Cached()
	if size.bytes >= *limits.StoredBytes {
		_, err := q.StoreRoom(ctx, tenant)
		return err
	}
	if time.Now().After(size.until) {
		go sizes.Get(context.WithoutCancel(ctx)) //nolint:errcheck // The next create asks again.
	}
	return nil
}

// WithinStoreRoom returns content that fails with fault.LimitExceeded once it is more than the tenant may store.
func (q *Quotas) WithinStoreRoom(ctx context.Context, tenant string, content io.Reader) (io.Reader, error) {
	limits, err := q.Limits(ctx, tenant)
	if err != nil || limits.StoredBytes == nil {
		return content, err
	}
	room, err := q.StoreRoom(ctx, tenant)
	return &boundedReader{Reader: content, room: room, refuse: func() error {
		return exceeded(tenant, LimitStored, *limits.StoredBytes, "the upload is larger than the %d that are left; delete snapshots or templates", room)
	}}, err
}

type boundedReader struct {
	io.Reader
	room   int64
	refuse func() error
}

func (b *boundedReader) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.room -= int64(n); b.room < 0 {
		return 0, b.refuse()
	}
	return n, err
}
