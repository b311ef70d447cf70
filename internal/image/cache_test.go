package image

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

type mapCache map[string][]byte

func (c mapCache) Get(key string) []byte           { return c[key] }
func (c mapCache) Put(key string, document []byte) { c[key] = document }

// hub counts the GETs of manifests. If refuse is set, it sees each request for a manifest first.
type hub struct {
	registry served
	gets     int
	refuse   func(http.ResponseWriter, *http.Request) bool
}

func (h *hub) RoundTrip(r *http.Request) (*http.Response, error) {
	return served(func(w http.ResponseWriter, r *http.Request) {
		manifest := strings.Contains(r.URL.Path, "/manifests/")
		if manifest && h.refuse != nil && h.refuse(w, r) {
			return
		}
		if manifest && r.Method == http.MethodGet {
			h.gets++
		}
		h.registry(w, r)
	}).RoundTrip(r)
}

func refusing(status int, header ...string) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, _ *http.Request) bool {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		return true
	}
}

func TestAManifestIsFetchedOnce(t *testing.T) {
	needRoot(t)
	h, cache := &hub{registry: newRegistry()}, mapCache{}
	access := Access{Transport: h, Cache: cache}
	want := func(when, reference, user string, gets int) {
		t.Helper()
		h.gets = 0
		if got, err := Pull(t.Context(), reference, access); err != nil || got.Settings.User != user || h.gets != gets {
			t.Fatalf("%s: %d GETs gave %+v, %v", when, h.gets, got, err)
		}
	}
	index := indexOf(imageFor("amd64", v1.Config{User: "first"}))
	pinned := "r.test/app@" + must(index.Digest()).String()
	h.registry.push("r.test/app", index)
	want("at first", "r.test/app", "first", 2)
	want("again", "r.test/app", "first", 0)
	want("by digest", pinned, "first", 0)

	h.registry.push("r.test/app", imageFor("amd64", v1.Config{User: "second"}))
	want("once the tag has moved", "r.test/app", "second", 1)
	for key := range cache {
		cache[key] = []byte("damaged")
	}
	want("with a damaged cache", pinned, "first", 2)

	h.refuse = func(w http.ResponseWriter, r *http.Request) bool {
		return r.Method == http.MethodHead && refusing(http.StatusMethodNotAllowed)(w, r)
	}
	want("from a registry without HEAD", "r.test/app", "second", 1)
	h.refuse = refusing(http.StatusTooManyRequests, "Retry-After", "21600")
	want("by digest, past the limit", pinned, "first", 0)
	_, err := Pull(t.Context(), "r.test/app", access)
	wantFault(t, err, fault.Unavailable, "limits how often")

	h.refuse = refusing(http.StatusForbidden)
	_, err = Pull(t.Context(), pinned, access)
	wantFault(t, err, fault.Forbidden, "wants a login")
	h.refuse = refusing(http.StatusOK, "Docker-Content-Digest", must(index.Digest()).String())
	_, err = Pull(t.Context(), "other.test/app", access)
	wantFault(t, err, fault.Invalid, "manifest is not valid")
}

func TestStatus429IsRetriedWhenTheRegistrySays(t *testing.T) {
	needRoot(t)
	h := &hub{registry: newRegistry()}
	h.registry.push("r.test/app", imageFor("amd64", v1.Config{}))
	synctest.Test(t, func(t *testing.T) {
		opens, early := time.Now().Add(20*time.Second), 0
		h.refuse = func(w http.ResponseWriter, r *http.Request) bool {
			if !time.Now().Before(opens) {
				return false
			}
			early++
			return refusing(http.StatusTooManyRequests, "Retry-After", "20")(w, r)
		}
		if _, err := Pull(t.Context(), "r.test/app", Access{Transport: h}); err != nil || early != 1 {
			t.Errorf("after %d early requests: %v", early, err)
		}

		began := time.Now()
		h.refuse = refusing(http.StatusTooManyRequests)
		_, err := Pull(t.Context(), "r.test/app", Access{Transport: h})
		if wantFault(t, err, fault.Unavailable, "limits how often"); time.Since(began) == 0 || time.Since(began) > maxThrottleWait {
			t.Errorf("it gave up after %s", time.Since(began))
		}
	})
}
