package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/credential"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/guest"
)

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
	if g.names, err = openNameTable(files.Names); err == nil {
		g.audit, err = audit.Continue(files.Log, config.SandboxID, limits.AuditBytes, config.Start)
	}
	if err != nil {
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

// Namespace is a sandbox's network namespace, such as a *tapnet.Namespace.
type Namespace interface {
	Fd() int
	Do(func() error) error
}

// Files is all that a gateway needs root to open: the egress log, the names that DNS has
// given out, and the two sockets in the sandbox's namespace to which the firewall leads.
type Files struct{ Log, Names, TCP, UDP *os.File }

// OpenFiles reads nothing from the sockets. It fails while another gateway has them.
func OpenFiles(stateDir, auditPath string, namespace Namespace) (Files, error) {
	var f Files
	var errs [3]error
	f.Log, errs[0] = os.OpenFile(auditPath, os.O_RDWR|os.O_CREATE, 0o600)
	f.Names, errs[1] = os.OpenFile(filepath.Join(stateDir, namesFile), os.O_RDWR|os.O_CREATE, 0o600)
	errs[2] = namespace.Do(f.listen)
	if err := errors.Join(errs[:]...); err != nil {
		f.Close()
		return Files{}, fmt.Errorf("open the egress gateway's files: %w", err)
	}
	return f, nil
}

func (f *Files) listen() error {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	tcp, err := config.Listen(context.Background(), "tcp4", net.JoinHostPort(guest.HostAddr, strconv.Itoa(tcpPort)))
	if err != nil {
		return err
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp4", net.JoinHostPort(guest.HostAddr, strconv.Itoa(dnsPort)))
	if err != nil {
		return err
	}
	defer udp.Close()
	if f.TCP, err = tcp.(*net.TCPListener).File(); err == nil {
		f.UDP, err = udp.(*net.UDPConn).File()
	}
	return err
}

func (f Files) Close() { _, _, _, _ = f.Log.Close(), f.Names.Close(), f.TCP.Close(), f.UDP.Close() }
