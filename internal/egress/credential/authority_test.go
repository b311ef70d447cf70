package credential

import (
	"context"
	"crypto/x509"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// flakyCA gives only a lifetime, which is all that replacing an intermediate goes by.
type flakyCA struct {
	calls int
	err   error
}

func (ca *flakyCA) SignIntermediate(context.Context, []byte, string) (*x509.Certificate, error) {
	ca.calls++
	return &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour)}, ca.err
}

func TestIntermediateIsReplacedAheadOfTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a authority
		var ca flakyCA
		after := func(wait time.Duration, wantCalls int, wantErr error) {
			t.Helper()
			time.Sleep(wait)
			_, err := a.current(t.Context(), &ca)
			synctest.Wait()
			if ca.calls != wantCalls || !errors.Is(err, wantErr) {
				t.Fatalf("%d calls and %v, want %d and %v", ca.calls, err, wantCalls, wantErr)
			}
		}
		after(0, 1, nil)
		after(11*time.Hour, 1, nil)
		after(2*time.Hour, 2, nil) // past half its life

		ca.err = errors.New("sealed")
		after(13*time.Hour, 3, nil) // the old one still serves
		after(time.Second, 3, nil)
		after(11*time.Hour, 4, ca.err)

		ca.err = nil
		after(0, 5, nil)
	})
}
