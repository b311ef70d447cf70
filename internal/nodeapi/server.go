package nodeapi

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/splice"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

const (
	prefix         = "/node/v1/"
	tunnelProtocol = "yurt-tunnel"
	maxRequest     = 4 << 20
)

// Server serves a Node to the API.
type Server struct {
	http     *http.Server
	listener net.Listener
	log      *slog.Logger
}

// Listen starts serving n on address, to clients that hold the API's certificate.
func Listen(address string, files TLSFiles, n Node, log *slog.Logger) (*Server, error) {
	id, err := loadIdentity(files)
	if err != nil {
		return nil, err
	}
	listener, err := tls.Listen("tcp", address, &tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: id.serverConfig})
	if err != nil {
		return nil, err
	}
	s := &Server{listener: listener, log: log}
	s.http = &http.Server{
		Handler:           s.routes(n),
		ReadHeaderTimeout: 30 * time.Second,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	go func() { _ = s.http.Serve(listener) }()
	return s, nil
}

// Addr is the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close stops the server. Open tunnels end with their sandboxes.
func (s *Server) Close() error { return s.http.Close() }

func (s *Server) routes(n Node) http.Handler {
	mux := http.NewServeMux()
	for name, handler := range map[string]http.HandlerFunc{
		"claim":         serve(s, n.Claim),
		"retire":        serve(s, noReply(n.Retire)),
		"bar":           serve(s, noReply(n.Bar)),
		"abandon":       serve(s, noReply(n.Abandon)),
		"mark-prepared": serve(s, noReply(func(ctx context.Context, _ nothing) error { return n.MarkPrepared(ctx) })),
		"set-peers":     serve(s, noReply(n.SetPeers)),
		"list":          serve(s, func(ctx context.Context, _ nothing) ([]Sandbox, error) { return n.List(ctx) }),
		"get":           serve(s, n.Get),
		"set-timeout":   serve(s, n.SetTimeout),
		"destroy":       serve(s, noReply(n.Destroy)),
		"metrics":       serve(s, n.Metrics),
		"events":        serve(s, n.Events),
		"stored-events": serve(s, n.StoredEvents),
		"report":        serve(s, n.Report),
		"set-egress":    serve(s, n.SetEgress),
		"amend-egress":  serve(s, n.SetEgress),
		"egress-log":    serve(s, n.EgressLog),
		"explain":       serve(s, n.Explain),
		"snapshot":      serve(s, n.Snapshot),
		"pause":         serve(s, n.Pause),
		"readable":      serve(s, noReply(n.Readable)),
		"rewrap":        serve(s, n.Rewrap),
		"safe-key":      serve(s, n.SafeKey),
		"inventory":     serve(s, n.Inventory),
		"import":        s.importImage(n),
		"publish":       serve(s, n.Publish),
		"settings":      serve(s, n.Settings),
		"dial":          s.tunnel(n),
	} {
		mux.Handle("POST "+prefix+name, telemetry.AnswerAPI(name, handler))
	}
	return mux
}

type nothing struct{}

func noReply[In any](call func(context.Context, In) error) func(context.Context, In) (nothing, error) {
	return func(ctx context.Context, in In) (nothing, error) { return nothing{}, call(ctx, in) }
}

func serve[In, Out any](s *Server, call func(context.Context, In) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var in In
		if _, err := readRequest(r, &in); err != nil {
			s.fail(w, r, err)
			return
		}
		// The server notices a caller that has gone only once the body is read to its end.
		_, _ = io.Copy(io.Discard, r.Body)
		out, err := call(r.Context(), in)
		if err != nil {
			s.fail(w, r, err)
			return
		}
		_ = json.NewEncoder(w).Encode(out)
	}
}

// readRequest decodes the JSON value that a body begins with, and returns the rest.
func readRequest(r *http.Request, into any) (rest io.Reader, err error) {
	decoder := json.NewDecoder(io.LimitReader(r.Body, maxRequest))
	// A field from a newer API may be a restriction, which must not be dropped in silence.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return nil, fault.New(fault.Unsupported, "the node cannot read the request (%v); upgrade its plugin", err)
	}
	return io.MultiReader(decoder.Buffered(), r.Body), nil
}

func (s *Server) importImage(n Node) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Import
		var built Built
		archive, err := readRequest(r, &request)
		if err == nil && request.Reference != "" {
			_, err = io.Copy(io.Discard, archive) // as in serve
		}
		if err == nil {
			built, err = n.Import(r.Context(), request, archive)
		}
		if err != nil {
			s.fail(w, r, err)
			return
		}
		_ = json.NewEncoder(w).Encode(built)
	}
}

func (s *Server) tunnel(n Node) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		port, err := strconv.Atoi(r.URL.Query().Get("port"))
		if err != nil || port < 1 || port > 65535 {
			s.fail(w, r, fault.New(fault.Invalid, "a port is a number from 1 to 65535"))
			return
		}
		guest, err := n.Dial(r.Context(), r.URL.Query().Get("id"), port)
		if err != nil {
			s.fail(w, r, err)
			return
		}
		defer guest.Close()
		// The client sends nothing before the reply, so the hijacked buffer is empty.
		api, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			s.fail(w, r, err)
			return
		}
		defer api.Close()
		const accepted = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + tunnelProtocol + "\r\n\r\n"
		if _, err := io.WriteString(api, accepted); err == nil {
			splice.Join(api, guest)
		}
	}
}

func (s *Server) fail(w http.ResponseWriter, r *http.Request, err error) {
	public := fault.Public(err)
	if (public.Code == fault.Internal || public.Code == fault.Unavailable) && r.Context().Err() == nil {
		s.log.Error("call failed", "call", r.URL.Path, "error", err)
	}
	w.WriteHeader(public.Code.Status())
	_ = json.NewEncoder(w).Encode(public)
}
