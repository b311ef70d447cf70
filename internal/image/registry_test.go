package image

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	testregistry "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
)

// served answers every request in the process, whatever its host.
type served http.HandlerFunc

func (s served) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Body = cmp.Or[io.ReadCloser](r.Body, http.NoBody)
	recorder := httptest.NewRecorder()
	s(recorder, r)
	response := recorder.Result()
	response.Request = r
	return response, nil
}

func newRegistry() served {
	return testregistry.New(testregistry.Logger(log.New(io.Discard, "", 0))).ServeHTTP
}

func (s served) push(reference string, what remote.Taggable) {
	check(remote.Push(must(name.ParseReference(reference)), what, remote.WithTransport(s)))
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := must(gzip.NewWriterLevel(&out, gzip.BestSpeed))
	must(w.Write(data))
	check(w.Close())
	return out.Bytes()
}

func withLayers(image v1.Image, stored ...[]byte) v1.Image {
	for _, data := range stored {
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
		image = must(mutate.AppendLayers(image, must(tarball.LayerFromOpener(open))))
	}
	return image
}

func indexOf(images ...v1.Image) (index v1.ImageIndex) {
	index = empty.Index
	for _, image := range images {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: must(image.ConfigFile()).Platform()}})
	}
	return index
}

func TestPull(t *testing.T) {
	needRoot(t)
	config := v1.Config{Env: []string{"A=1", "B=x=y", "A=2", "BARE"}, User: "7:8", WorkingDir: "srv", Entrypoint: []string{"e"}, Cmd: []string{"c"}}
	image := withLayers(imageFor("amd64", config, tarOf("plain")), gzipped(tarOf("gzip")), must(zstd.NewWriter(nil)).EncodeAll(tarOf("zstd"), nil))
	r, digest := newRegistry(), must(image.Digest()).String()
	r.push("r.test/app", indexOf(imageFor("arm64", v1.Config{}), image))
	for _, reference := range []string{"r.test/app", "r.test/app:other@" + digest} {
		got := must(Pull(t.Context(), reference, Access{Transport: r}))
		want := guest.Settings{Env: map[string]string{"A": "2", "B": "x=y"}, User: "7:8", WorkDir: "/srv", Entrypoint: []string{"e"}, Cmd: []string{"c"}}
		if files := must(diskOf(t, got)).list(); got.Digest != digest || !reflect.DeepEqual(got.Settings, want) || files != "gzip plain zstd" {
			t.Errorf("%s: got %s with %+v and %s", reference, got.Digest, got.Settings, files)
		}
	}
}

func TestPullNamesTheCause(t *testing.T) {
	needRoot(t)
	r, good := newRegistry(), imageFor("amd64", v1.Config{}, tarOf("a=right"))
	r.push("r.test/good", good)
	r.push("r.test/arm", imageFor("arm64", v1.Config{}))
	r.push("r.test/arms", indexOf(imageFor("arm64", v1.Config{}), imageFor("riscv64", v1.Config{})))
	r.push("r.test/bomb", withLayers(imageFor("amd64", v1.Config{}), gzipped(make([]byte, testLimit+1))))
	r.push("r.test/wordy", imageFor("amd64", v1.Config{User: strings.Repeat("x", maxDocument)}))
	swapping := func(old, with string) served {
		return func(w http.ResponseWriter, request *http.Request) {
			_, _ = w.Write(bytes.ReplaceAll(must(io.ReadAll(must(r.RoundTrip(request)).Body)), []byte(old), []byte(with)))
		}
	}
	toHTTP := func(w http.ResponseWriter, request *http.Request) {
		switch {
		case request.URL.Scheme != "https":
			t.Errorf("asked for %s", request.URL)
		case request.URL.Path != "/v2/":
			http.Redirect(w, request, "http://cdn.test/x", http.StatusFound)
		case request.URL.Host == "localhost:5000": // for which the library would try HTTP next
			w.WriteHeader(http.StatusTeapot)
		}
	}
	for _, c := range []struct {
		reference string
		through   served
		code      fault.Code
		want      string
	}{
		{"r.test/good:none", r, fault.NotFound, "check its name and tag"},
		{"r.test/Good", r, fault.Invalid, "lower case"},
		{"https://r.test/good", r, fault.Invalid, "without a scheme"},
		{"r.test/arm", r, fault.Unsupported, `"linux/arm64", and sandboxes run linux/amd64`},
		{"r.test/arms", r, fault.Unsupported, "linux/arm64, linux/riscv64"},
		{"r.test/bomb", r, fault.TooLarge, "layer 1 of the image: the files are over the limit"},
		{"r.test/wordy", r, fault.TooLarge, "over 4 MiB"},
		{"r.test/good", swapping("right", "wrong"), fault.Invalid, "layer 1 of the image: the content does not match"},
		{"r.test/good", swapping("amd64", "amd65"), fault.Invalid, "does not match"},
		{"r.test/good@" + must(good.Digest()).String(), swapping(`"layers"`, ` "layers"`), fault.Invalid, "does not match"},
		{"r.test/good", toHTTP, fault.Forbidden, "only HTTPS"},
		{"localhost:5000/good", toHTTP, fault.Unavailable, "418"},
	} {
		image, err := Pull(t.Context(), c.reference, Access{Transport: c.through})
		if err == nil {
			_, err = diskOf(t, image)
		}
		wantFault(t, err, c.code, c.want)
	}
}

type failing struct{ err error }

func (f failing) RoundTrip(*http.Request) (*http.Response, error) { return nil, f.err }

func TestPullShowsTheTransportsRefusal(t *testing.T) {
	for _, reference := range []string{"r.test/app", "localhost:5000/app"} {
		_, err := Pull(t.Context(), reference, Access{Transport: failing{fault.New(fault.Forbidden, "blocked by a rule")}})
		wantFault(t, err, fault.Forbidden, "blocked by a rule")
	}
}

func TestLoginWithTokensAndRedirects(t *testing.T) {
	needRoot(t)
	r := newRegistry()
	r.push("r.test/app", imageFor("amd64", v1.Config{}, tarOf("a")))
	hub := served(func(w http.ResponseWriter, request *http.Request) {
		switch user, password, _ := request.BasicAuth(); {
		case request.URL.Host == "auth.test" && user == "me" && password == "right-password":
			_, _ = fmt.Fprint(w, `{"token": "granted"}`)
		case request.URL.Host == "auth.test":
			http.Error(w, "not with "+password, http.StatusUnauthorized)
		case request.URL.Host == "cdn.test":
			if got := request.Header.Get("Authorization"); got != "" {
				t.Errorf("another host got %s", got)
			}
			r(w, request)
		case request.Header.Get("Authorization") != "Bearer granted":
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://auth.test/token",service="r"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			http.Redirect(w, request, "https://cdn.test"+request.URL.Path, http.StatusTemporaryRedirect)
		}
	})
	if got := must(diskOf(t, must(Pull(t.Context(), "r.test/app", Access{Transport: hub, User: "me", Password: "right-password"})))).list(); got != "a" {
		t.Errorf("got %s", got)
	}
	_, err := Pull(t.Context(), "r.test/app", Access{Transport: hub})
	wantFault(t, err, fault.Forbidden, "wants a login")
	_, err = Pull(t.Context(), "r.test/app", Access{Transport: hub, User: "me", Password: "wrong-password"})
	if wantFault(t, err, fault.Forbidden, "refused the login"); strings.Contains(fmt.Sprint(err), "wrong-password") {
		t.Errorf("the password is in %v", err)
	}
}
