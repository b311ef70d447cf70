package image

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/yurt-sandbox/yurt/internal/fault"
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

// guarded keeps the library from falling back to HTTP, and bounds every reply but a layer, which has its own budget.
type guarded struct{ next http.RoundTripper }

func (g guarded) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" {
		if request.Response == nil && request.URL.Path == "/v2/" {
			return nil, errors.New("no fallback to HTTP") // not a fault, so that the failure of HTTPS is the one shown
		}
		return nil, fault.New(fault.Forbidden, "the registry points to an address without TLS, and only HTTPS is used")
	}
	response, err := g.next.RoundTrip(request)
	if err == nil && (request.Header.Get("Accept") != acceptLayer || response.StatusCode != http.StatusOK) {
		response.Body = http.MaxBytesReader(nil, response.Body, maxDocument)
	}
	return response, err
}
