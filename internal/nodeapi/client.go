package nodeapi

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

const maxReply = 128 << 20

// Link is the API's end of the connections to all nodes.
type Link struct {
	identity  *identity
	transport *http.Transport
	probes    singleflight.Group
}

// NewLink loads the API's certificate.
func NewLink(files TLSFiles) (*Link, error) {
	id, err := loadIdentity(files)
	if err != nil {
		return nil, err
	}
	l := &Link{identity: id}
	l.transport = &http.Transport{DialTLSContext: l.dial, MaxIdleConnsPerHost: 32, IdleConnTimeout: 5 * time.Minute}
	return l, nil
}

// Node returns the client of the node at endpoint (host:port). It is cheap, and connections are kept.
func (l *Link) Node(endpoint string) *Client { return &Client{link: l, endpoint: endpoint} }

// Close drops the kept connections.
func (l *Link) Close() { l.transport.CloseIdleConnections() }

// Client is a Node across the network. A node that cannot be reached gives fault.Unavailable.
type Client struct {
	link     *Link
	endpoint string
}

var _ Node = (*Client)(nil)

func (c *Client) Claim(ctx context.Context, claim Claim) (Claimed, error) {
	return phase[Claimed](ctx, c, "claim", claim)
}

func (c *Client) Retire(ctx context.Context, allocID string) error {
	return send(ctx, c, "retire", allocID)
}

func (c *Client) List(ctx context.Context) ([]Sandbox, error) {
	return call[[]Sandbox](ctx, c, "list", nothing{})
}

func (c *Client) Get(ctx context.Context, id string) (Sandbox, error) {
	return call[Sandbox](ctx, c, "get", id)
}

func (c *Client) SetTimeout(ctx context.Context, timeout Timeout) (Sandbox, error) {
	return call[Sandbox](ctx, c, "set-timeout", timeout)
}

func (c *Client) Destroy(ctx context.Context, id string) error {
	return send(ctx, c, "destroy", id)
}

func (c *Client) Metrics(ctx context.Context, id string) ([]Sample, error) {
	return call[[]Sample](ctx, c, "metrics", id)
}

func (c *Client) Events(ctx context.Context, id string) ([]Event, error) {
	return call[[]Event](ctx, c, "events", id)
}

func (c *Client) StoredEvents(ctx context.Context, query LogQuery) ([]Event, error) {
	return call[[]Event](ctx, c, "stored-events", query)
}

func (c *Client) Report(ctx context.Context, query LogQuery) (snapshot.Report, error) {
	return call[snapshot.Report](ctx, c, "report", query)
}

func (c *Client) SetEgress(ctx context.Context, change EgressChange) (Sandbox, error) {
	if change.Amend { // a node that does not know the field must refuse, or it would go back to the pool's allow list
		return call[Sandbox](ctx, c, "amend-egress", change)
	}
	return call[Sandbox](ctx, c, "set-egress", change)
}

func (c *Client) EgressLog(ctx context.Context, query LogQuery) ([]audit.Decision, error) {
	return call[[]audit.Decision](ctx, c, "egress-log", query)
}

func (c *Client) Explain(ctx context.Context, question Explain) (audit.Decision, error) {
	return call[audit.Decision](ctx, c, "explain", question)
}

func (c *Client) Snapshot(ctx context.Context, request SnapshotRequest) (snapshot.Info, error) {
	return phase[snapshot.Info](ctx, c, "snapshot", request)
}

func (c *Client) Pause(ctx context.Context, request PauseRequest) (lifecycle.Pause, error) {
	return phase[lifecycle.Pause](ctx, c, "pause", request)
}

func (c *Client) Readable(ctx context.Context, question Readable) error {
	return send(ctx, c, "readable", question)
}

func (c *Client) Rewrap(ctx context.Context, tenant string) (int, error) {
	return call[int](ctx, c, "rewrap", tenant)
}

func (c *Client) SafeKey(ctx context.Context, request SafeKeyRequest) (snapshot.SafeKey, error) {
	key, err := call[snapshot.SafeKey](ctx, c, "safe-key", request)
	if errors.Is(err, errNoRoute) {
		err = fault.New(fault.Unsupported, "the tenant's sandboxes are on a node whose plugin is older than the API; upgrade it")
	}
	return key, err
}

func (c *Client) Inventory(ctx context.Context, id string) ([]guest.FileEntry, error) {
	return call[[]guest.FileEntry](ctx, c, "inventory", id)
}

func (c *Client) Import(ctx context.Context, request Import, archive io.Reader) (Built, error) {
	return callWith[Built](ctx, c, "import", request, archive)
}

func (c *Client) Publish(ctx context.Context, request Publish) (Built, error) {
	return call[Built](ctx, c, "publish", request)
}

func (c *Client) Settings(ctx context.Context, id string) (guest.Settings, error) {
	return call[guest.Settings](ctx, c, "settings", id)
}

func (c *Client) CancelStart(ctx context.Context, request CancelStart) error {
	return send(ctx, c, "bar", request)
}

func (c *Client) Abandon(ctx context.Context, allocID string) error {
	return send(ctx, c, "abandon", allocID)
}

func (c *Client) MarkPrepared(ctx context.Context) error {
	return send(ctx, c, "mark-prepared", nothing{})
}

// SetPeers gives no error for an older node, which has no such call: it learns the addresses once it is upgraded.
func (c *Client) SetPeers(ctx context.Context, addrs []netip.Addr) error {
	if err := send(ctx, c, "set-peers", addrs); !errors.Is(err, errNoRoute) {
		return err
	}
	return nil
}

func (c *Client) Dial(ctx context.Context, id string, port int) (_ net.Conn, err error) {
	query := url.Values{"id": {id}, "port": {strconv.Itoa(port)}}
	request, err := c.request(ctx, "dial?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	defer telemetry.CallNode(ctx, "dial", request.Header)(&err)
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", tunnelProtocol)
	conn, err := c.link.dial(ctx, "tcp", c.endpoint)
	if err != nil {
		return nil, unreachable(err)
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	t := &tunnel{Conn: conn.(*tls.Conn), buffered: bufio.NewReader(conn)}
	err = t.open(request)
	if !stop() {
		return nil, ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return t, nil
}

// tunnel reads through the buffer that took the node's reply, since the guest may have spoken first.
type tunnel struct {
	*tls.Conn
	buffered *bufio.Reader
}

func (t *tunnel) Read(p []byte) (int, error) { return t.buffered.Read(p) }

func (t *tunnel) open(request *http.Request) error {
	if err := request.Write(t.Conn); err != nil {
		return unreachable(err)
	}
	reply, err := http.ReadResponse(t.buffered, request)
	if err != nil {
		return unreachable(err)
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusSwitchingProtocols {
		return refusal(reply)
	}
	return nil
}

func (c *Client) request(ctx context.Context, name string, body io.Reader) (*http.Request, error) {
	return http.NewRequestWithContext(ctx, http.MethodPost, "https://"+c.endpoint+prefix+name, body)
}

func call[Out any](ctx context.Context, c *Client, name string, in any) (Out, error) {
	return callWith[Out](ctx, c, name, in, nil)
}

// send is a call whose reply has no content.
func send(ctx context.Context, c *Client, name string, in any) error {
	_, err := call[nothing](ctx, c, name, in)
	return err
}

// phase is a call that counts in its request's timings, with the node's own phases.
func phase[Out any](ctx context.Context, c *Client, name string, in any) (_ Out, err error) {
	ctx, end := telemetry.Phase(ctx, name)
	defer end(&err)
	return call[Out](ctx, c, name, in)
}

// callWith sends more, unless it is nil, right behind the request's JSON.
func callWith[Out any](ctx context.Context, c *Client, name string, in any, more io.Reader) (out Out, err error) {
	encoded, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	var body io.Reader = bytes.NewReader(encoded)
	if more != nil {
		body = io.MultiReader(body, more)
	}
	request, err := c.request(ctx, name, body)
	if err != nil {
		return out, err
	}
	defer telemetry.CallNode(ctx, name, request.Header)(&err)
	reply, err := c.link.transport.RoundTrip(request)
	if err != nil {
		return out, unreachable(err)
	}
	defer reply.Body.Close()
	telemetry.NoteNodeTimings(ctx, reply.Header.Get(telemetry.TimingHeader))
	if reply.StatusCode != http.StatusOK {
		return out, refusal(reply)
	}
	return out, decode(reply, &out)
}

var errNoRoute = errors.New("no such call")

func refusal(reply *http.Response) error {
	var refused fault.Error
	if decode(reply, &refused) != nil || refused.Code == "" {
		const text = "the node answered %q; check that its plugin is as new as the API"
		if reply.StatusCode == http.StatusNotFound {
			return fault.Wrap(errNoRoute, fault.Unavailable, text, reply.Status)
		}
		return fault.New(fault.Unavailable, text, reply.Status)
	}
	return &refused
}

// decode reads the body to its end, so that the connection is kept.
func decode(reply *http.Response, into any) error {
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReply))
	if err != nil {
		return unreachable(err)
	}
	return json.Unmarshal(body, into)
}

// ErrUnreachable is in the error of a call that the node did not answer. That tells it from a
// node that answered "unavailable", as when Vault is down, and from a failure of Nomad or the store.
var ErrUnreachable = errors.New("no answer")

func unreachable(cause error) error {
	return fault.Wrap(fmt.Errorf("%w: %w", ErrUnreachable, cause), fault.Unavailable, "the sandbox's node cannot be reached; try again shortly")
}
