package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/credential"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Config describes one sandbox's gateway.
type Config struct {
	SandboxID, Tenant string
	// Start is what Sent counts on from.
	Start audit.Start
	// Traffic must pass both Pool and Policy. A sandbox with no pool has its own policy as both.
	Pool, Policy policy.Policy
	// Broker may be nil, and then no TLS can be ended. It stays the caller's to close.
	Broker credential.Broker
	// Fenced may be nil. While it says true, nothing that the guest sends is passed on.
	Fenced func() bool
	// Decided may be nil. It is told of each decision.
	Decided func(audit.Verdict)
	Logger  *slog.Logger
}

// Gateway carries one sandbox's traffic. While idle it is two sockets, two files and two parked goroutines.
type Gateway struct {
	node    *Node
	sandbox string
	pool    policy.Policy
	broker  credential.Broker
	log     *slog.Logger
	audit   *audit.Writer
	names   *nameTable
	tcp     *net.TCPListener
	udp     net.PacketConn

	isFenced func() bool
	decided  func(audit.Verdict)

	connections, upstreams, requests *semaphore.Weighted
	queries, bandwidth               *rate.Limiter
	queryFloodNotice, failureNotice  rate.Sometimes

	// mu orders a change of policy against the start of traffic, so that none slips between.
	mu      sync.Mutex
	matcher atomic.Pointer[policy.Matcher]
	flows   map[*flow]struct{}

	stop    context.CancelFunc
	running sync.WaitGroup
	closed  sync.Once
}

// Open starts a sandbox's gateway, or starts it again after the process that had it has ended.
// It takes the files over, also when it fails, and needs no privilege.
func (n *Node) Open(config Config, files Files) (_ *Gateway, err error) {
	defer func() {
		if err != nil {
			files.Close()
		}
	}()
	limits := n.limits
	g := &Gateway{
		node: n, sandbox: config.SandboxID, pool: config.Pool, broker: config.Broker, isFenced: config.Fenced, decided: config.Decided,
		log:         cmp.Or(config.Logger, slog.Default()).With("sandbox", config.SandboxID, "tenant", config.Tenant),
		connections: semaphore.NewWeighted(int64(limits.Connections)),
		requests:    semaphore.NewWeighted(int64(limits.Connections)),
		// One HTTP/2 connection of the guest can need several to a server that has only HTTP/1.
		upstreams:        semaphore.NewWeighted(2 * int64(limits.Connections)),
		queries:          rate.NewLimiter(rate.Limit(limits.DNSPerSecond), 5*limits.DNSPerSecond),
		bandwidth:        rate.NewLimiter(rate.Limit(limits.BytesPerSecond), max(limits.BytesPerSecond/10, largeBuffer)),
		queryFloodNotice: rate.Sometimes{Interval: 10 * time.Second},
		failureNotice:    rate.Sometimes{Interval: time.Minute},
		flows:            map[*flow]struct{}{},
	}
	if err := g.SetPolicy(config.Policy); err != nil {
		return nil, err
	}
	if err := g.readFiles(config, files); err != nil {
		return nil, fmt.Errorf("open the egress gateway's files: %w", err)
	}
	if err := g.takeSockets(files); err != nil {
		return nil, fmt.Errorf("take the egress gateway's sockets: %w", err)
	}
	var ctx context.Context
	ctx, g.stop = context.WithCancel(context.Background())
	g.running.Go(g.serveDNS)
	g.running.Go(func() { g.accept(ctx) })
	return g, nil
}

func (g *Gateway) readFiles(config Config, files Files) (err error) {
	if g.names, err = openNameTable(files.Names); err != nil {
		return err
	}
	g.audit, err = audit.Continue(files.Log, config.SandboxID, g.node.limits.AuditBytes, config.Start)
	return err
}

func (g *Gateway) takeSockets(files Files) error {
	defer files.TCP.Close() // the net package keeps copies
	defer files.UDP.Close()
	listener, err := net.FileListener(files.TCP)
	if err != nil {
		return err
	}
	g.tcp = listener.(*net.TCPListener)
	if g.udp, err = net.FilePacketConn(files.UDP); err != nil {
		return errors.Join(err, listener.Close())
	}
	return nil
}

func (g *Gateway) accept(ctx context.Context) {
	for {
		conn, err := g.tcp.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // out of descriptors, most likely
			g.warn("cannot accept a guest's connection", err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		_ = conn.SetKeepAlive(false) // a frozen guest answers none
		s, err := g.newSession(ctx, conn)
		if err != nil {
			_ = conn.Close()
			continue
		}
		if !g.connections.TryAcquire(1) {
			s.refuse(audit.TCP, tooMany("connections open", g.node.limits.Connections))
			s.guest.reset()
			continue
		}
		g.running.Go(func() {
			defer g.connections.Release(1)
			s.run()
		})
	}
}

// Close cuts every connection. The firewall stays, so the guest has no network until the next Open.
func (g *Gateway) Close() (err error) {
	g.closed.Do(func() {
		g.stop()
		err = errors.Join(g.tcp.Close(), g.udp.Close())
		g.running.Wait()
		err = errors.Join(err, g.audit.Close(), g.names.file.Close())
	})
	return err
}

// flow is a connection or request under way, which a new policy must judge again.
type flow struct {
	decision audit.Decision
	check    func(*policy.Matcher) *refusal
	cut      func()
}

// SetPolicy replaces the sandbox's policy. What the new one does not allow has been cut when it returns.
func (g *Gateway) SetPolicy(p policy.Policy) error {
	matcher, err := policy.NewMatcher(g.pool, p)
	if err != nil {
		return err
	}
	if g.broker == nil && (matcher.Inspect() || len(p.Credentials)+len(p.Headers) > 0) {
		return fault.New(fault.Invalid, "credentials and inspect need Vault: give the job the yurt_egress identity, and the plugin a vault block")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.matcher.Store(matcher)
	for f := range g.flows {
		if why := f.check(matcher); why != nil {
			f.cut()
			delete(g.flows, f)
			g.refuse(f.decision, deny(ruleChanged, "cut by rule %q: %s", why.rule, why.reason))
		}
	}
	return nil
}

// track checks traffic against the present policy, and against each later one until it is released.
func (g *Gateway) track(f *flow) (release func(), why *refusal) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.fenced() {
		return nil, errFencedOff
	}
	if why := f.check(g.matcher.Load()); why != nil {
		return nil, why
	}
	g.flows[f] = struct{}{}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.flows, f)
	}, nil
}

func (g *Gateway) allow(d audit.Decision, verdict policy.Verdict) error {
	d.Verdict, d.Rule = audit.Allow, verdict.Rule
	return g.record(d)
}

func (g *Gateway) refuse(d audit.Decision, why *refusal) { _ = g.record(why.applyTo(d)) }

func (g *Gateway) record(d audit.Decision) error {
	if g.decided != nil {
		g.decided(d.Verdict)
	}
	err := g.audit.Write(d)
	if err != nil && !errors.Is(err, os.ErrClosed) {
		g.warn("an egress decision has no line in the log", err)
	}
	return err
}

// warn logs seldom, since a guest can cause these errors at will.
func (g *Gateway) warn(what string, err error) {
	g.failureNotice.Do(func() { g.log.Warn(what, "error", err) })
}
