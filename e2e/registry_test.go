package e2e

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// testRegistry is an OCI registry in the test Internet.
type testRegistry struct {
	Host string
	// BlobPulls counts the configurations and layers that were fetched.
	BlobPulls atomic.Int64
	// ManifestPulls counts what Docker Hub does.
	ManifestPulls atomic.Int64

	content http.Handler
}

// serveRegistry serves a registry under a host name of the test's own. With a user, it asks for that login.
func serveRegistry(t *testing.T, host, user, password string) *testRegistry {
	t.Helper()
	r := &testRegistry{Host: host, content: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.TLS == nil {
			t.Errorf("%s was asked for %s without TLS", host, request.URL.Path)
		}
		if gotUser, gotPassword, _ := request.BasicAuth(); user != "" && (gotUser != user || gotPassword != password) {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/blobs/") {
			r.BlobPulls.Add(1)
		}
		if request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/manifests/") {
			r.ManifestPulls.Add(1)
		}
		r.content.ServeHTTP(w, request)
	}), host)
	return r
}

// Push stores an image as NAME[:TAG], and returns its whole reference.
func (r *testRegistry) Push(t *testing.T, as string, image v1.Image) string {
	t.Helper()
	reference, err := name.ParseReference(r.Host + "/" + as)
	if err == nil {
		err = remote.Write(reference, image, remote.WithTransport(inProcess{r.content}))
	}
	if err != nil {
		t.Fatalf("pushing %s: %v", as, err)
	}
	return reference.String()
}

type inProcess struct{ handler http.Handler }

func (p inProcess) RoundTrip(request *http.Request) (*http.Response, error) {
	if request = request.Clone(request.Context()); request.Body == nil {
		request.Body = http.NoBody
	}
	defer request.Body.Close()
	recorder := httptest.NewRecorder()
	p.handler.ServeHTTP(recorder, request)
	response := recorder.Result()
	response.Request = request
	return response, nil
}

// saveImage writes an archive as `docker save` does, and returns its path.
func saveImage(t *testing.T, image v1.Image) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "image.tar")
	if err := tarball.WriteToFile(path, name.MustParseReference("saved:latest"), image); err != nil {
		t.Fatal(err)
	}
	return path
}
