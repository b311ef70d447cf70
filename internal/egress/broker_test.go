package egress

import (
	"context"
	"crypto/tls"
	"net/http"

	"github.com/yurt-sandbox/yurt/internal/egress/credential"
)

// fakeBroker injects "value-of-NAME". The real one is tested in package credential and end to end.
type fakeBroker struct {
	ca  *testCA
	err error
}

func (b *fakeBroker) Certificate(_ context.Context, host string) (*tls.Certificate, error) {
	return new(b.ca.issue(host)), nil
}

func (b *fakeBroker) Inject(ctx context.Context, request *http.Request, rules []credential.Rule) (credential.Injection, error) {
	return fakeInjection{request.Clone(ctx), rules[0].Secret}, b.err
}

type fakeInjection struct {
	request *http.Request
	secret  string
}

func (i fakeInjection) Secrets() []string { return []string{i.secret} }

func (i fakeInjection) Send(transport http.RoundTripper) (*http.Response, error) {
	i.request.Header.Set("Authorization", "value-of-"+i.secret)
	return transport.RoundTrip(i.request)
}
