// Package e2b serves E2B's HTTP interface over yurt's service, so that programs written for E2B's
// SDKs run unchanged. It has two halves: the control plane, which translates E2B's shapes, and a
// proxy to guests, which checks tokens and translates nothing.
package e2b

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/service"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/vault"
)

const (
	apiKeyHeader       = "X-API-Key"
	accessTokenHeader  = "X-Access-Token"
	trafficTokenHeader = "E2B-Traffic-Access-Token"
	sandboxIDHeader    = "E2b-Sandbox-Id"
	sandboxPortHeader  = "E2b-Sandbox-Port"
)

// Service is what the adapter uses of *service.Service.
type Service interface {
	Authenticate(ctx context.Context, key string) (service.Caller, error)

	Create(ctx context.Context, c service.Caller, r service.CreateRequest) (service.Created, error)
	Get(ctx context.Context, c service.Caller, id string) (service.Sandbox, error)
	List(ctx context.Context, c service.Caller, r service.ListRequest) (service.Page, error)
	SetTimeout(ctx context.Context, c service.Caller, id string, timeout time.Duration) (service.Sandbox, error)
	Extend(ctx context.Context, c service.Caller, id string, timeout time.Duration) (service.Sandbox, error)
	SetEgress(ctx context.Context, c service.Caller, id string, e service.Egress) (service.Sandbox, error)
	Destroy(ctx context.Context, c service.Caller, id string) error
	Metrics(ctx context.Context, c service.Caller, id string) ([]node.Sample, error)
	Logs(ctx context.Context, c service.Caller, id string) ([]node.Event, error)

	Pause(ctx context.Context, c service.Caller, id string) (_ service.Sandbox, changed bool, err error)
	Resume(ctx context.Context, c service.Caller, id string, timeout time.Duration) (service.Resumed, error)
	Fork(ctx context.Context, c service.Caller, r service.ForkRequest) (service.Forked, error)
	Snapshot(ctx context.Context, c service.Caller, id string, r service.SnapshotRequest) (service.Snapshot, error)
	GetSnapshot(ctx context.Context, c service.Caller, ref string) (service.Snapshot, error)
	Snapshots(ctx context.Context, c service.Caller, r service.SnapshotsRequest) (service.SnapshotPage, error)
	DeleteSnapshot(ctx context.Context, c service.Caller, ref string) error

	NewBuild(ctx context.Context, c service.Caller, r service.BuildRequest) (service.Build, error)
	HasUpload(ctx context.Context, c service.Caller, name recipe.Upload) (bool, error)
	UploadTicket(ctx context.Context, c service.Caller, name recipe.Upload) (string, error)
	PutUploadByTicket(ctx context.Context, ticket string, content io.Reader) error
	StartBuild(ctx context.Context, c service.Caller, id string, r recipe.Recipe, login *service.RegistryLogin) (service.Build, error)
	GetBuild(ctx context.Context, c service.Caller, id string) (service.Build, error)
	BuildLog(ctx context.Context, c service.Caller, id string, offset, limit int) (service.Build, []snapshot.LogEntry, error)
	Templates(ctx context.Context, c service.Caller) ([]service.Template, error)
	GetTemplate(ctx context.Context, c service.Caller, ref string) (service.Template, error)
	TagBuild(ctx context.Context, c service.Caller, ref string, tags []string) (service.Build, error)
	RemoveTemplate(ctx context.Context, c service.Caller, ref string, shared bool) error

	CreateKeySecret(ctx context.Context, c service.Caller, name string, value vault.Value, metadata map[string]string) (vault.KeySecretInfo, error)
	UpdateKeySecret(ctx context.Context, c service.Caller, nameOrID string, value vault.Value, metadata map[string]string) (vault.KeySecretInfo, error)
	DescribeKeySecret(ctx context.Context, c service.Caller, nameOrID string) (vault.KeySecretInfo, error)
	ListKeySecrets(ctx context.Context, c service.Caller) ([]vault.KeySecretInfo, error)
	DeleteKeySecret(ctx context.Context, c service.Caller, nameOrID string) error

	Locate(ctx context.Context, id string) (service.Ref, error)
	LocateByToken(ctx context.Context, token string) (service.Ref, error)
	LocateBySignature(ctx context.Context, signed func(accessToken string) bool) (service.Ref, error)
	Tokens(ctx context.Context, ref service.Ref) (service.Tokens, error)
	CheckAccessToken(ctx context.Context, ref service.Ref, token string) error
	CheckTrafficToken(ctx context.Context, ref service.Ref, token string) error
	Transport(ref service.Ref, port int) http.RoundTripper
}

// Config sets up the adapter. The zero Config works.
type Config struct {
	// Domain is the wildcard domain under which sandboxes are served, with a port unless that is 443.
	// Clients that call api.Domain are told it. Others keep the domain that they were given.
	Domain string
	Logger *slog.Logger
}

type adapter struct {
	service Service
	domain  string
	log     *slog.Logger
	control *http.ServeMux
	next    http.Handler
}

// New returns a handler that serves E2B's requests and hands all others to next.
func New(svc Service, config Config, next http.Handler) http.Handler {
	a := &adapter{service: svc, domain: config.Domain, log: config.Logger, next: next}
	if a.log == nil {
		a.log = slog.Default()
	}
	a.control = a.controlRoutes()
	return a
}

// portHost matches PORT-ID.DOMAIN.
var portHost = regexp.MustCompile(`^([0-9]+)-(i[a-z0-9]{20})(?:[.:]|$)`)

// ServeHTTP tells apart the ways in which generations of SDKs address a sandbox on a single port.
func (a *adapter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if match := portHost.FindStringSubmatch(strings.ToLower(r.Host)); match != nil {
		a.serveGuest(w, r, match[2], match[1])
		return
	}
	id, port := r.Header.Get(sandboxIDHeader), r.Header.Get(sandboxPortHeader)
	if port == "" {
		port = strconv.Itoa(guest.EnvdPort)
	}
	_, controlRoute := a.control.Handler(r)
	// Some SDKs put the agent's routing headers on calls to the control plane too.
	strayHeaders := port == strconv.Itoa(guest.EnvdPort) && controlRoute != ""
	switch {
	case id != "" && !strayHeaders:
		a.serveGuest(w, r, id, port)
	case controlRoute != "":
		if !answerPreflight(w, r) {
			a.control.ServeHTTP(w, r)
		}
	case isAgentPath(r.URL.Path):
		a.serveGuest(w, r, "", strconv.Itoa(guest.EnvdPort))
	default:
		a.next.ServeHTTP(w, r)
	}
}

func isAgentPath(path string) bool {
	return path == "/files" || path == "/health" || path == "/envs" ||
		strings.HasPrefix(path, "/process.Process/") || strings.HasPrefix(path, "/filesystem.Filesystem/")
}

func (a *adapter) serveGuest(w http.ResponseWriter, r *http.Request, id, port string) {
	target := "port"
	if port == strconv.Itoa(guest.EnvdPort) {
		target = "agent"
	}
	telemetry.Proxied(target, func(w http.ResponseWriter, r *http.Request) { a.serveSandbox(w, r, id, port) })(w, r)
}

func (a *adapter) serveSandbox(w http.ResponseWriter, r *http.Request, id, portText string) {
	switch port, err := strconv.ParseUint(portText, 10, 16); {
	case err != nil || port == 0:
		a.fail(w, r, fault.New(fault.Invalid, "%.20q is not a port; a port is 1 to 65535", portText))
	case port == guest.ControlPort:
		a.fail(w, r, fault.New(fault.Forbidden, "port %d belongs to yurt's agent; use another", port))
	case port == guest.EnvdPort:
		a.serveAgent(w, r, id)
	case port == interpreter.Port:
		a.serveInterpreter(w, r, id)
	default:
		a.servePort(w, r, id, int(port))
	}
}

// answerPreflight lets the SDK run in a browser. Any origin may call, since every call carries its
// own key or token and none is authorised by a cookie. It reports whether r has been answered.
func answerPreflight(w http.ResponseWriter, r *http.Request) bool {
	header := w.Header()
	// On one port, all sandboxes and tenants share URLs, and a cache knows neither their key nor their token.
	header.Set("Cache-Control", "no-store")
	header.Set("Access-Control-Allow-Origin", "*")
	header.Set("Access-Control-Expose-Headers", "*")
	if r.Method != http.MethodOptions {
		return false
	}
	header.Set("Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE")
	header.Set("Access-Control-Allow-Headers", "*, Authorization")
	header.Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
	return true
}
