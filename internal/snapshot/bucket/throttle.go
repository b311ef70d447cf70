package bucket

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// slowDownPatience is how long a call outwaits S3, which throttles a prefix until it has added capacity for it.
	slowDownPatience          = time.Minute
	firstBackOff, lastBackOff = 500 * time.Millisecond, 8 * time.Second
)

// patient repeats the calls that S3 throttles. The client's own retries stay few, so that a store that is down fails fast.
type patient struct{ Bucket }

func outwait(ctx context.Context, call func() error) error {
	began := time.Now()
	for backOff := firstBackOff; ; backOff = min(2*backOff, lastBackOff) {
		err := call()
		reply := minio.ToErrorResponse(err)
		throttled := reply.Code == "SlowDown" || reply.Code == "SlowDownRead" || reply.Code == "SlowDownWrite" || reply.StatusCode == http.StatusTooManyRequests
		if !throttled || time.Since(began) > slowDownPatience || wait.For(ctx, backOff/2+rand.N(backOff/2)) != nil {
			return err
		}
	}
}

func (p patient) Put(ctx context.Context, key string, data []byte) error {
	return outwait(ctx, func() error { return p.Bucket.Put(ctx, key, data) })
}

func (p patient) Get(ctx context.Context, key string) (object io.ReadCloser, err error) {
	err = outwait(ctx, func() error { object, err = p.Bucket.Get(ctx, key); return err })
	return object, err
}

func (p patient) List(ctx context.Context, prefix string) (objects []Object, err error) {
	err = outwait(ctx, func() error { objects, err = p.Bucket.List(ctx, prefix); return err })
	return objects, err
}

func (p patient) Folders(ctx context.Context) (folders []string, err error) {
	err = outwait(ctx, func() error { folders, err = p.Bucket.Folders(ctx); return err })
	return folders, err
}

func (p patient) Delete(ctx context.Context, key string) error {
	return outwait(ctx, func() error { return p.Bucket.Delete(ctx, key) })
}
