package image

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/image/reference"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	acceptManifest = string(types.OCIImageIndex + ", " + types.OCIManifestSchema1 + ", " + types.DockerManifestList + ", " + types.DockerManifestSchema2)
	acceptDocument = acceptManifest + ", */*"
	acceptLayer    = "application/octet-stream, */*"
)

// Access is the way to a registry. Nothing is taken from the host's environment or from Docker's files.
type Access struct {
	// Transport is required. It gets only HTTPS requests, and those of redirects and token servers too.
	Transport      http.RoundTripper
	User, Password string
	// Cache may be nil.
	Cache Cache
}

// registry is one repository.
type registry struct {
	reference name.Reference
	client    *http.Client
	loggedIn  bool
	cache     Cache
}

// Pull fetches an image's manifest and configuration. WriteDisk fetches its layers, with the same access.
func Pull(ctx context.Context, imageName string, access Access) (*Image, error) {
	parsed, err := reference.Parse(imageName)
	if err != nil {
		return nil, err
	}
	r := &registry{reference: parsed, cache: access.Cache, loggedIn: access.User != "" || access.Password != ""}
	login := authn.Anonymous
	if r.loggedIn {
		login = &authn.Basic{Username: access.User, Password: access.Password}
	}
	repository := parsed.Context()
	retrying := transport.NewRetry(retryThrottled{guarded{access.Transport}},
		transport.WithRetryStatusCodes(http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout))
	authorized, err := transport.NewWithContext(ctx, repository.Registry, login, retrying, []string{repository.Scope(transport.PullScope)})
	if err != nil {
		return nil, r.explain(ctx, err)
	}
	r.client = &http.Client{Transport: authorized}
	raw, err := r.root(ctx)
	if err != nil {
		return nil, err
	}
	if pinned, ok := parsed.(name.Digest); ok && pinned.DigestStr() != digestOf(raw) {
		return nil, mismatch(pinned.DigestStr())
	}
	found, err := describe(ctx, job{order: order{Task: describeManifest, Manifest: raw}, open: r.document, opens: maxNesting + 1})
	if err == nil {
		found.registry, found.Key = r, digestOf(raw)
	}
	return found, err
}

// root returns the manifest or index that the reference names. Docker Hub counts each GET of one against
// a small allowance, and no HEAD. So a HEAD asks which digest a tag has now, and whether the login still holds.
func (r *registry) root(ctx context.Context) ([]byte, error) {
	path := "manifests/" + r.reference.Identifier()
	response, err := r.send(ctx, http.MethodHead, path, acceptDocument)
	if fault.CodeOf(err) == fault.Forbidden { // a build's policy may allow only GET
		return r.read(ctx, path)
	} else if err != nil {
		return nil, err
	}
	_ = response.Body.Close()
	digest := response.Header.Get("Docker-Content-Digest")
	pinned, isPinned := r.reference.(name.Digest)
	if isPinned {
		digest = pinned.DigestStr()
	}
	throttled := response.StatusCode == http.StatusTooManyRequests
	if known := r.cached(digest); known != nil && (response.StatusCode == http.StatusOK || throttled && isPinned) {
		return known, nil
	}
	if throttled {
		return nil, r.refused(response.StatusCode)
	}
	return r.read(ctx, path) // also if HEAD was refused, since not every registry answers it
}

func (r *registry) document(ctx context.Context, which part) (_ io.ReadCloser, err error) {
	path := "blobs/"
	if which.IsManifest {
		path = "manifests/"
	}
	data := r.cached(which.Digest.String())
	if data == nil {
		data, err = r.read(ctx, path+which.Digest.String())
	}
	return io.NopCloser(bytes.NewReader(data)), err
}

func (r *registry) read(ctx context.Context, path string) ([]byte, error) {
	body, err := r.get(ctx, path, acceptDocument)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	if err == nil {
		r.remember(data)
	}
	return data, err
}

func (r *registry) layer(ctx context.Context, which part) (io.ReadCloser, error) {
	return r.get(ctx, "blobs/"+which.Digest.String(), acceptLayer)
}

func (r *registry) send(ctx context.Context, method, path, accept string) (*http.Response, error) {
	repository := r.reference.Context()
	request, err := http.NewRequestWithContext(ctx, method, "https://"+repository.RegistryStr()+"/v2/"+repository.RepositoryStr()+"/"+path, nil)
	if err != nil {
		return nil, r.explain(ctx, err)
	}
	request.Header.Set("Accept", accept)
	response, err := r.client.Do(request)
	if err != nil {
		return nil, r.explain(ctx, err)
	}
	return response, nil
}

func (r *registry) get(ctx context.Context, path, accept string) (io.ReadCloser, error) {
	response, err := r.send(ctx, http.MethodGet, path, accept)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, r.refused(response.StatusCode)
	}
	explained := readerFunc(func(p []byte) (int, error) {
		n, err := response.Body.Read(p)
		if err != nil && !errors.Is(err, io.EOF) {
			err = r.explain(ctx, err)
		}
		return n, err
	})
	return struct {
		io.Reader
		io.Closer
	}{explained, response.Body}, nil
}

// explain drops the text of an error, even for the log: it can quote a reply, and a reply can quote the login.
func (r *registry) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if shown, ok := errors.AsType[*fault.Error](err); ok {
		return fault.New(shown.Code, "cannot pull %s: %s", r.reference, shown.Message)
	}
	if reply, ok := errors.AsType[*transport.Error](err); ok {
		return r.refused(reply.StatusCode)
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fault.New(fault.TooLarge, "cannot pull %s: its manifest or configuration is over %d MiB", r.reference, maxDocument>>20)
	}
	return fault.New(fault.Unavailable, "cannot pull %s: the connection broke, or the server does not answer as a registry does; check the name and try again", r.reference)
}

func (r *registry) refused(status int) error {
	host := r.reference.Context().RegistryStr()
	switch denied := status == http.StatusUnauthorized || status == http.StatusForbidden; {
	case status == http.StatusNotFound:
		return fault.New(fault.NotFound, "image %s, or a part of it, was not found at %s; check its name and tag", r.reference, host)
	case denied && r.loggedIn:
		return fault.New(fault.Forbidden, "%s refused the login for image %s; check the secret's user and password, and that they may pull it", host, r.reference)
	case denied:
		return fault.New(fault.Forbidden, "image %s does not exist, or %s wants a login for it; check the name, or give a secret to log in with", r.reference, host)
	case status == http.StatusTooManyRequests:
		return fault.New(fault.Unavailable, "%s limits how often images are pulled; log in with a secret, or try %s again later", host, r.reference)
	}
	return fault.New(fault.Unavailable, "cannot pull %s: %s answered with status %d; try again later", r.reference, host, status)
}

// Cache keeps one tenant's manifests and configurations, so that a registry need not send them again.
// It may lose or damage an entry, since each is checked against its digest.
type Cache interface {
	// Get returns nil if it has nothing under key.
	Get(key string) []byte
	Put(key string, document []byte)
}

// cacheKey includes the repository, so that a registry cannot get another's image run by only naming its digest.
func (r *registry) cacheKey(digest string) string {
	return digestOf([]byte(r.reference.Context().Name() + "@" + digest))
}

// cached returns the document with that digest, or nil.
func (r *registry) cached(digest string) []byte {
	if r.cache == nil {
		return nil
	}
	if document := r.cache.Get(r.cacheKey(digest)); document != nil && digestOf(document) == digest {
		return document
	}
	return nil
}

func (r *registry) remember(document []byte) {
	if r.cache != nil {
		r.cache.Put(r.cacheKey(digestOf(document)), document)
	}
}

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
