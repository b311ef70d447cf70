package sim

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

// replica is one API server. world.mu guards process and plane, which are nil while it is down.
type replica struct {
	w       *world
	name    string
	process *process
	plane   *control.Plane
}

// start does nothing if the replica is up.
func (r *replica) start() {
	w := r.w
	p := w.newProcess(r.name, nil)
	client, err := nomad.NewClient(&nomad.Config{Address: "http://nomad", HttpClient: &http.Client{Transport: nomadLine{p}}})
	w.must(err)
	plane := control.New(control.Config{
		Nomad: client, Store: snapshot.New(fakeBucket{p}), Index: tagindex.New(client, tenant), Log: w.logger(r.name),
		Dial: func(endpoint string) nodeapi.Node {
			if sandboxes, found := w.crowd.nodes[endpoint]; found {
				return fullNode{from: p, name: endpoint, sandboxes: sandboxes}
			}
			return nodeLine{from: p, to: endpoint}
		},
	})
	for _, row := range w.crowd.records { // reading each from Nomad would take most of a test's time
		plane.Records.Keep(row, time.Now())
	}
	plane.TokenKeys.Fetch, plane.LeaderVault = fakeVault{from: p}.TokenKey, fakeVault{from: p}
	w.change(func() {
		if r.process == nil {
			r.process, r.plane = p, plane
			go plane.Watch(p.life)
			go plane.Lead(p.life, tenant)
		}
	})
}

func (r *replica) crash() {
	defer r.w.lock()()
	if r.process != nil {
		r.process.end()
	}
	r.process, r.plane = nil, nil
}

// nodeLine is a replica's way to a node. It embeds the interface for the calls that the simulation does not make.
type nodeLine struct {
	nodeapi.Node
	from *process
	to   string
}

// callNode runs the node's side in a goroutine of its own, which goes on when its caller has left.
func callNode[T any](ctx context.Context, l nodeLine, what string, serve func(context.Context, *node.Node) (T, error)) (T, error) {
	w := l.from.w
	result, err := call(ctx, l.from, l.to, what, func(ctx context.Context) (none T, _ error) {
		unlock := w.lock()
		p := w.machines[slices.IndexFunc(w.machines, func(m *machine) bool { return m.name == l.to })].plugin
		open := p != nil && p.node != nil
		if unlock(); !open {
			return none, errNoAnswer
		}
		serving, cancel := context.WithCancel(p.life)
		defer cancel()
		var result T
		done := make(chan error, 1)
		go func() {
			var err error
			result, err = serve(serving, p.node)
			done <- err
		}()
		select {
		case err := <-done:
			if p.life.Err() == nil && err == nil {
				return result, nil
			} else if p.life.Err() == nil {
				return none, fault.Public(err)
			}
		case <-p.life.Done():
		case <-ctx.Done():
		}
		return none, errNoAnswer
	})
	if _, answered := errors.AsType[*fault.Error](err); err != nil && !answered {
		err = fault.Wrap(fmt.Errorf("%w: %w", nodeapi.ErrUnreachable, err), fault.Unavailable, "the sandbox's node cannot be reached")
	}
	return result, err
}

func (l nodeLine) tell(ctx context.Context, what string, serve func(context.Context, *node.Node) error) error {
	_, err := callNode(ctx, l, what, func(ctx context.Context, n *node.Node) (struct{}, error) { return struct{}{}, serve(ctx, n) })
	return err
}

func (l nodeLine) Claim(ctx context.Context, c nodeapi.Claim) (nodeapi.Claimed, error) {
	what := "claim"
	if c.From != nil {
		what = fmt.Sprint("claim for ", c.From.Sandbox, " generation ", c.From.Generation, " from ", c.From.Snapshot)
	}
	return callNode(ctx, l, what, func(ctx context.Context, n *node.Node) (nodeapi.Claimed, error) { return n.Claim(ctx, c) })
}

func (l nodeLine) Retire(ctx context.Context, alloc string) error {
	return l.tell(ctx, "retire "+alloc, func(ctx context.Context, n *node.Node) error { return n.Retire(ctx, alloc) })
}

func (l nodeLine) CancelStart(ctx context.Context, request nodeapi.CancelStart) error {
	return l.tell(ctx, fmt.Sprint("bar ", request), func(ctx context.Context, n *node.Node) error { return n.CancelStart(ctx, request) })
}

func (l nodeLine) Abandon(ctx context.Context, alloc string) error {
	return l.tell(ctx, "abandon "+alloc, func(ctx context.Context, n *node.Node) error { return n.Abandon(ctx, alloc) })
}

func (l nodeLine) SetPeers(ctx context.Context, addrs []netip.Addr) error {
	return l.tell(ctx, "set peers", func(ctx context.Context, n *node.Node) error { return n.SetPeers(ctx, addrs) })
}

func (l nodeLine) List(ctx context.Context) ([]nodeapi.Sandbox, error) {
	return callNode(ctx, l, "list", func(ctx context.Context, n *node.Node) ([]nodeapi.Sandbox, error) { return n.List(ctx) })
}

func (l nodeLine) Get(ctx context.Context, id string) (nodeapi.Sandbox, error) {
	return callNode(ctx, l, "get "+id, func(ctx context.Context, n *node.Node) (nodeapi.Sandbox, error) { return n.Get(ctx, id) })
}

func (l nodeLine) SetTimeout(ctx context.Context, t nodeapi.Timeout) (nodeapi.Sandbox, error) {
	return callNode(ctx, l, "set timeout "+t.ID, func(ctx context.Context, n *node.Node) (nodeapi.Sandbox, error) { return n.SetTimeout(ctx, t) })
}

func (l nodeLine) Destroy(ctx context.Context, id string) error {
	return l.tell(ctx, "destroy "+id, func(ctx context.Context, n *node.Node) error { return n.Destroy(ctx, id) })
}

func (l nodeLine) Report(ctx context.Context, q nodeapi.LogQuery) (snapshot.Report, error) {
	return callNode(ctx, l, "report "+q.ID, func(ctx context.Context, n *node.Node) (snapshot.Report, error) { return n.Report(ctx, q) })
}

func (l nodeLine) Snapshot(ctx context.Context, r nodeapi.SnapshotRequest) (snapshot.Info, error) {
	return callNode(ctx, l, "snapshot "+r.ID, func(ctx context.Context, n *node.Node) (snapshot.Info, error) { return n.Snapshot(ctx, r) })
}

func (l nodeLine) Pause(ctx context.Context, r nodeapi.PauseRequest) (lifecycle.Pause, error) {
	return callNode(ctx, l, "pause "+r.ID, func(ctx context.Context, n *node.Node) (lifecycle.Pause, error) { return n.Pause(ctx, r) })
}

func (l nodeLine) Readable(ctx context.Context, r nodeapi.Readable) error {
	return l.tell(ctx, "readable "+r.Snapshot, func(ctx context.Context, n *node.Node) error { return n.Readable(ctx, r) })
}

func (l nodeLine) SafeKey(ctx context.Context, r nodeapi.SafeKeyRequest) (snapshot.SafeKey, error) {
	return callNode(ctx, l, "safe key", func(ctx context.Context, n *node.Node) (snapshot.SafeKey, error) { return n.SafeKey(ctx, r) })
}

func (l nodeLine) Dial(ctx context.Context, id string, port int) (net.Conn, error) {
	return callNode(ctx, l, "dial "+id, func(ctx context.Context, n *node.Node) (net.Conn, error) { return n.Dial(ctx, id, port) })
}
