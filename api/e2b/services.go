package e2b

import (
	"context"
	"io"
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
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// Services is what the adapter uses of the control plane.
type Services struct {
	Gate      Gate
	Sandboxes Sandboxes
	Traffic   Traffic
	Snapshots Snapshots
	Builds    Builds
	Secrets   *secrets.Service
}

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
	Metrics(ctx context.Context, c auth.Caller, id string) ([]nodeapi.Sample, error)
	Logs(ctx context.Context, c auth.Caller, id string) ([]nodeapi.Event, error)
	Pause(ctx context.Context, c auth.Caller, id string) (_ sandboxes.Sandbox, changed bool, err error)
	PauseDiskOnly(ctx context.Context, c auth.Caller, id string) (_ sandboxes.Sandbox, changed bool, err error)
	Resume(ctx context.Context, c auth.Caller, id string, timeout time.Duration) (sandboxes.Resumed, error)
	ResumeFromDisk(ctx context.Context, c auth.Caller, id string, timeout time.Duration) (sandboxes.Resumed, error)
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

// Snapshots is a *snapshots.Service.
type Snapshots interface {
	Take(ctx context.Context, c auth.Caller, id string, r snapshots.Request) (snapshots.Snapshot, error)
	Get(ctx context.Context, c auth.Caller, ref string) (snapshots.Snapshot, error)
	List(ctx context.Context, c auth.Caller, r snapshots.ListRequest) (snapshots.Page, error)
	Delete(ctx context.Context, c auth.Caller, ref string) error
}

// Builds is a *build.Service.
type Builds interface {
	NewBuild(ctx context.Context, c auth.Caller, r build.Request) (build.Build, error)
	HasUpload(ctx context.Context, c auth.Caller, name recipe.Upload) (bool, error)
	UploadTicket(ctx context.Context, c auth.Caller, name recipe.Upload) (string, error)
	PutUploadByTicket(ctx context.Context, signed string, content io.Reader) error
	StartBuild(ctx context.Context, c auth.Caller, id string, r recipe.Recipe, login *build.RegistryLogin) (build.Build, error)
	GetBuild(ctx context.Context, c auth.Caller, id string) (build.Build, error)
	BuildLog(ctx context.Context, c auth.Caller, id string, offset, limit int) (build.Build, []snapshot.LogEntry, error)
	ListTemplates(ctx context.Context, c auth.Caller) (all []build.Template, _ error)
	GetTemplate(ctx context.Context, c auth.Caller, ref string) (build.Template, error)
	TagBuild(ctx context.Context, c auth.Caller, ref string, tags []string) (build.Build, error)
	RemoveTemplate(ctx context.Context, c auth.Caller, ref string, shared bool) error
}
