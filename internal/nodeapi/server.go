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

type Server struct {
	http     *http.Server
	listener net.Listener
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
	server := &http.Server{
		Handler:           routes(n, log),
		ReadHeaderTimeout: 30 * time.Second,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	go func() { _ = server.Serve(listener) }()
	return &Server{server, listener}, nil
}

func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close stops the server. Open tunnels end with their sandboxes.
func (s *Server) Close() error { return s.http.Close() }

// handler serves one call. If it returns an error, it has not replied.
type handler func(http.ResponseWriter, *http.Request) error

func routes(n Node, log *slog.Logger) http.Handler {
	mux := http.NewServeMux()
	for name, handle := range map[string]handler{
		"claim":         serve(n.Claim),
		"retire":        serve(noReply(n.Retire)),
		"bar":           serve(noReply(n.CancelStart)),
		"abandon":       serve(noReply(n.Abandon)),
		"mark-prepared": serve(noReply(func(ctx context.Context, _ nothing) error { return n.MarkPrepared(ctx) })),
		"set-peers":     serve(noReply(n.SetPeers)),
		"list":          serve(func(ctx context.Context, _ nothing) ([]Sandbox, error) { return n.List(ctx) }),
		"get":           serve(n.Get),
		"set-timeout":   serve(n.SetTimeout),
		"destroy":       serve(noReply(n.Destroy)),
		"metrics":       serve(n.Metrics),
		"events":        serve(n.Events),
		"stored-events": serve(n.StoredEvents),
		"report":        serve(n.Report),
		"set-egress":    serve(n.SetEgress),
		"amend-egress":  serve(n.SetEgress),
		"egress-log":    serve(n.EgressLog),
		"explain":       serve(n.Explain),
		"snapshot":      serve(n.Snapshot),
		"pause":         serve(n.Pause),
		"readable":      serve(noReply(n.Readable)),
		"rewrap":        serve(n.Rewrap),
		"safe-key":      serve(n.SafeKey),
		"inventory":     serve(n.Inventory),
		"import":        importImage(n),
		"publish":       serve(n.Publish),
		"settings":      serve(n.Settings),
		"dial":          openTunnel(n),
	} {
		mux.Handle("POST "+prefix+name, telemetry.AnswerAPI(name, func(w http.ResponseWriter, r *http.Request) {
			if err := handle(w, r); err != nil {
				fail(w, r, err, log)
			}
		}))
	}
	return mux
}

type nothing struct{}

func noReply[In any](call func(context.Context, In) error) func(context.Context, In) (nothing, error) {
	return func(ctx context.Context, in In) (nothing, error) { return nothing{}, call(ctx, in) }
}

func serve[In, Out any](call func(context.Context, In) (Out, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		var in In
		if _, err := readRequest(r, &in); err != nil {
			return err
		}
		// The server notices a caller that has gone only once the body is read to its end.
		_, _ = io.Copy(io.Discard, r.Body)
		out, err := call(r.Context(), in)
		if err == nil {
			_ = json.NewEncoder(w).Encode(out)
		}
		return err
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

func importImage(n Node) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		var request Import
		var built Built
		archive, err := readRequest(r, &request)
		if err == nil && request.Reference != "" {
			_, err = io.Copy(io.Discard, archive) // as in serve
		}
		if err == nil {
			built, err = n.Import(r.Context(), request, archive)
		}
		if err == nil {
			_ = json.NewEncoder(w).Encode(built)
		}
		return err
	}
}

func openTunnel(n Node) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		port, err := strconv.Atoi(r.URL.Query().Get("port"))
		if err != nil || port < 1 || port > 65535 {
			return fault.New(fault.Invalid, "a port is a number from 1 to 65535")
		}
		guest, err := n.Dial(r.Context(), r.URL.Query().Get("id"), port)
		if err != nil {
			return err
		}
		defer guest.Close()
		// The client sends nothing before the reply, so the hijacked buffer is empty.
		api, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return err
		}
		defer api.Close()
		const accepted = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + tunnelProtocol + "\r\n\r\n"
		if _, err := io.WriteString(api, accepted); err == nil {
			splice.Join(api, guest)
		}
		return nil
	}
}

func fail(w http.ResponseWriter, r *http.Request, err error, log *slog.Logger) {
	public := fault.Public(err)
	if (public.Code == fault.Internal || public.Code == fault.Unavailable) && r.Context().Err() == nil {
		log.Error("call failed", "call", r.URL.Path, "error", err)
	}
	w.WriteHeader(public.Code.Status())
	_ = json.NewEncoder(w).Encode(public)
}
