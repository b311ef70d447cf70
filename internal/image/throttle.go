package image

import (
	"net/http"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

// maxThrottleWait bounds the waiting for one request. A limit that lasts for hours is reported at once.
const maxThrottleWait = time.Minute

// retryThrottled repeats a request that got status 429. The library's retries would ignore Retry-After.
type retryThrottled struct{ next http.RoundTripper }

func (p retryThrottled) RoundTrip(request *http.Request) (*http.Response, error) {
	deadline := time.Now().Add(maxThrottleWait)
	// The random part keeps the nodes behind one address from all coming back together.
	pauses := backoff.ExponentialBackOff{InitialInterval: 1250 * time.Millisecond, MaxInterval: maxThrottleWait, Multiplier: 2, RandomizationFactor: 0.2}
	for {
		response, err := p.next.RoundTrip(request)
		if err != nil || response.StatusCode != http.StatusTooManyRequests || request.Body != nil {
			return response, err
		}
		delay := max(retryAfter(response.Header.Get("Retry-After")), pauses.NextBackOff())
		if delay > time.Until(deadline) {
			return response, nil
		}
		_ = response.Body.Close()
		if err := wait.For(request.Context(), delay); err != nil {
			return nil, err
		}
	}
}

// retryAfter reads a number of seconds or a date. Anything else is no wait.
func retryAfter(text string) time.Duration {
	if date, err := http.ParseTime(text); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.ParseUint(text, 10, 31) // too large a number gives the largest
	return time.Duration(seconds) * time.Second
}
