package e2b

import (
	"context"
	"net/http"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/secrets"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/control/traffic"
	"github.com/yurt-sandbox/yurt/internal/node"
)

// Services is what the adapter uses of the control plane.
type Services struct {
	Gate      Gate
	Sandboxes Sandboxes
	Traffic   Traffic
	Snapshots *snapshots.Service
	Builds    *build.Service
	Secrets   *secrets.Service
}

// ServicesOf returns those of a control plane.
func ServicesOf(p *control.Plane) Services {
	return Services{Gate: p.Gate, Sandboxes: p.Sandboxes, Traffic: p.Traffic, Snapshots: p.Snapshots, Builds: p.Builds, Secrets: p.Secrets}
}

// Gate is an *auth.Gate.
type Gate interface {
	Authenticate(ctx context.Context, key string) (auth.Caller, error)
}

// Sandboxes is a *sandboxes.Service.
type Sandboxes interface {
	Create(ctx context.Context, c auth.Caller, r sandboxes.CreateRequest) (sandboxes.Created, error)
	Get(ctx context.Context, c auth.Caller, id string) (sandboxes.Sandbox, error)
	List(ctx context.Context, c auth.Caller, r sandboxes.ListRequest) (sandboxes.Page, error)
	SetTimeout(ctx context.Context, c auth.Caller, id string, timeout time.Duration) (sandboxes.Sandbox, error)
	Extend(ctx context.Context, c auth.Caller, id string, timeout time.Duration) (sandboxes.Sandbox, error)
	SetEgress(ctx context.Context, c auth.Caller, id string, e sandboxes.Egress) (sandboxes.Sandbox, error)
	Destroy(ctx context.Context, c auth.Caller, id string) error
	Metrics(ctx context.Context, c auth.Caller, id string) ([]node.Sample, error)
	Logs(ctx context.Context, c auth.Caller, id string) ([]node.Event, error)
	Pause(ctx context.Context, c auth.Caller, id string) (_ sandboxes.Sandbox, changed bool, err error)
	Resume(ctx context.Context, c auth.Caller, id string, timeout time.Duration) (sandboxes.Resumed, error)
	Fork(ctx context.Context, c auth.Caller, r sandboxes.ForkRequest) (sandboxes.Forked, error)
}

// Traffic is a *traffic.Router.
type Traffic interface {
	Locate(ctx context.Context, id string) (tracker.Ref, error)
	LocateByToken(ctx context.Context, token string) (tracker.Ref, error)
	LocateBySignature(ctx context.Context, signed func(accessToken string) bool) (tracker.Ref, error)
	Tokens(ctx context.Context, ref tracker.Ref) (traffic.Tokens, error)
	CheckAccessToken(ctx context.Context, ref tracker.Ref, token string) error
	CheckTrafficToken(ctx context.Context, ref tracker.Ref, token string) error
	Transport(ref tracker.Ref, port int) http.RoundTripper
}
