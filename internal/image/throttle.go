package image

import (
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

// maxThrottleWait bounds the waiting for one request. A limit that lasts for hours is reported at once.
const maxThrottleWait = time.Minute

// patient repeats a request that got status 429. The library's retries would ignore Retry-After.
type patient struct{ next http.RoundTripper }

func (p patient) RoundTrip(request *http.Request) (*http.Response, error) {
	deadline := time.Now().Add(maxThrottleWait)
	for backoff := time.Second; ; backoff *= 2 {
		response, err := p.next.RoundTrip(request)
		if err != nil || response.StatusCode != http.StatusTooManyRequests || request.Body != nil {
			return response, err
		}
		// The random part keeps the nodes behind one address from all coming back together.
		delay := max(retryAfter(response.Header.Get("Retry-After")), backoff+rand.N(backoff/2))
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
