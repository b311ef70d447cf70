package traffic

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func TestKeptConnectionsServeOnlyTheirOwnSandboxAndPort(t *testing.T) {
	guests := map[string]string{}
	for name, start := range map[string]func(http.Handler) *httptest.Server{
		"i1:80": httptest.NewServer, "i2:80": httptest.NewServer, "i1:443": httptest.NewTLSServer,
	} {
		guest := start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, name, " ", r.Host, r.RequestURI, r.Header.Get("Accept-Encoding"))
		}))
		defer guest.Close()
		guests[name] = guest.Listener.Addr().String()
	}
	var dials atomic.Int32
	s := newWithDialer(func(_ context.Context, ref tracker.Ref, port int) (net.Conn, error) {
		address, ok := guests[fmt.Sprint(ref.ID, ":", port)]
		if !ok {
			return nil, fault.New(fault.PortClosed, "closed")
		}
		dials.Add(1)
		return net.Dial("tcp", address)
	})
	defer s.Close()
	get := func(id string, port int) (string, error) {
		client := http.Client{Transport: s.Transport(tracker.Ref{ID: id, Ingress: spec.Ingress{TLSPorts: []int{443}}}, port)}
		reply, err := client.Get("http://same.invalid/a%2Fb?c=%20")
		if err != nil {
			return "", err
		}
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		return string(body), err
	}

	for range 3 {
		for _, to := range []struct {
			id   string
			port int
		}{{"i1", 80}, {"i2", 80}, {"i1", 443}} {
			want := fmt.Sprintf("%s:%d same.invalid/a%%2Fb?c=%%20", to.id, to.port)
			if got, err := get(to.id, to.port); got != want {
				t.Errorf("got %q, %v; want %q", got, err, want)
			}
		}
	}
	if dials.Load() != 3 {
		t.Errorf("%d connections for 3 ports", dials.Load())
	}
	if _, err := get("i1", 81); fault.CodeOf(err) != fault.PortClosed {
		t.Errorf("a closed port gives %v", err)
	}
}

func TestConnectionIsKeptOnlyWithinAGenerationThatCannotFallAsleep(t *testing.T) {
	guest := httptest.NewServer(http.NotFoundHandler())
	defer guest.Close()
	var dials atomic.Int32
	s := newWithDialer(func(context.Context, tracker.Ref, int) (net.Conn, error) {
		dials.Add(1)
		return net.Dial("tcp", guest.Listener.Addr().String())
	})
	defer s.Close()
	for _, test := range []struct {
		ref  tracker.Ref
		want int32
	}{
		{tracker.Ref{ID: "i1"}, 1},
		{tracker.Ref{ID: "i1", Generation: 1}, 1},
		{tracker.Ref{ID: "i1", Generation: 1, Lifecycle: spec.Lifecycle{PauseAfterIdle: time.Minute}}, 2},
		{tracker.Ref{ID: "i1", Generation: 1, Lifecycle: spec.Lifecycle{WakeOnRequest: true}}, 2},
	} {
		for range 2 {
			reply, err := (&http.Client{Transport: s.Transport(test.ref, 80)}).Head("http://sandbox/")
			if err != nil {
				t.Fatal(err)
			}
			reply.Body.Close()
		}
		if got := dials.Swap(0); got != test.want {
			t.Errorf("two requests to %+v made %d connections, want %d", test.ref, got, test.want)
		}
	}
}

func newWithDialer(dial func(context.Context, tracker.Ref, int) (net.Conn, error)) *Router {
	s := New(&Router{})
	s.guests.DialContext = newGuestTransport(dial).DialContext
	s.sleepers.DialContext = s.guests.DialContext
	return s
}
