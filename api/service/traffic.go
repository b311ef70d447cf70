package service

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

const connectWithin = time.Minute

// Dial opens a raw connection to a port of the guest.
func (s *Service) Dial(ctx context.Context, ref Ref, port int) (net.Conn, error) {
	if err := checkPort(port); err != nil {
		return nil, err
	}
	n, err := s.catalog.Node(ctx, ref.NodeID)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectWithin)
	defer cancel()
	return n.Dial(ctx, ref.ID, port)
}

// Envd returns a client for the sandbox's commands and files.
func (s *Service) Envd(ref Ref) *envd.Client {
	return envd.NewClient(&http.Client{Transport: s.Transport(ref, guest.EnvdPort)}, "http://"+ref.ID)
}

// Transport sends requests to a port of the guest, whatever their URL's host and scheme, on kept connections.
// It speaks TLS to the ports in Ingress.TLSPorts. Failures to connect are fault errors.
func (s *Service) Transport(ref Ref, port int) http.RoundTripper { return &route{s, ref, port} }

// route is the way to one port of one guest.
type route struct {
	service *Service
	ref     Ref
	port    int
}

type routeKey struct{}

// newGuestTransport returns the one transport beneath all routes. It has no limit on a reply's
// time, since a guest's server may stream, and it leaves bodies as they are.
func newGuestTransport(dial func(context.Context, Ref, int) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			r := ctx.Value(routeKey{}).(*route)
			return dial(ctx, r.ref, r.port)
		},
		// The tunnel says who is at the other end. The guest's certificate could add nothing.
		TLSClientConfig:        &tls.Config{InsecureSkipVerify: true, ServerName: "localhost"},
		TLSHandshakeTimeout:    connectWithin,
		DisableCompression:     true,
		MaxResponseHeaderBytes: 256 << 10,
		MaxIdleConns:           4096,
		MaxIdleConnsPerHost:    8,
		IdleConnTimeout:        time.Minute,
		ReadBufferSize:         32 << 10,
		WriteBufferSize:        32 << 10,
	}
}

func (r *route) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	// Connections are kept by the URL's host, so that must name the sandbox and the port.
	target := *request.URL
	target.Scheme, target.Host = "http", net.JoinHostPort(r.ref.ID, strconv.Itoa(r.port))
	if slices.Contains(r.ref.Ingress.TLSPorts, r.port) {
		target.Scheme = "https"
	}
	out := request.WithContext(context.WithValue(ctx, routeKey{}, r))
	if out.URL = &target; out.Host == "" {
		out.Host = request.URL.Host
	}
	reply, err := r.service.guests.RoundTrip(out)
	if _, explained := errors.AsType[*fault.Error](err); err == nil || explained || ctx.Err() != nil {
		return reply, err
	}

	// A kept connection breaks without a word when its sandbox ends.
	_, state := r.service.catalog.Describe(ctx, catalog.Record{ID: r.ref.ID, NodeID: r.ref.NodeID})
	if fault.CodeOf(state) == fault.SandboxNotFound {
		return nil, catalog.NotFound(r.ref.ID)
	}
	return nil, err
}
