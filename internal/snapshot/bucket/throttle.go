package bucket

import (
	"context"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/minio/minio-go/v7"
)

// maxThrottleWait is how long a call outwaits S3, which throttles a prefix until it has added capacity for it.
const maxThrottleWait = time.Minute

// retryThrottled repeats a call that S3 throttles. The client's own retries stay few, so that a store that is down fails fast.
func retryThrottled(ctx context.Context, _ string, call func() error) error {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 375 * time.Millisecond, MaxInterval: 6 * time.Second, Multiplier: 2, RandomizationFactor: 1.0 / 3}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := call()
		reply := minio.ToErrorResponse(err)
		if reply.Code == "SlowDown" || reply.Code == "SlowDownRead" || reply.Code == "SlowDownWrite" || reply.StatusCode == http.StatusTooManyRequests {
			return struct{}{}, err
		}
		return struct{}{}, backoff.Permanent(err)
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(maxThrottleWait))
	return err
}
