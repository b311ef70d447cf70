//go:build linux

package dev

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

// permanentError marks an error that trying again will not mend.
type permanentError struct{ error }

// retry calls try until it succeeds. After the timeout, it returns the last failure.
func retry(ctx context.Context, timeout time.Duration, try func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var last error
	for {
		err := try(bounded)
		if _, final := errors.AsType[permanentError](err); err == nil || final {
			return err
		}
		if last == nil || bounded.Err() == nil {
			last = err
		}
		if wait.For(bounded, 50*time.Millisecond) == nil {
			continue
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return fmt.Errorf("still, after %s: %w", timeout, last)
	}
}

func healthy(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return permanentError{err}
	}
	reply, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("its health check answers %s", reply.Status)
	}
	return nil
}

func dial(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}
