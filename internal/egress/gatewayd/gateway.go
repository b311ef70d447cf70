package gatewayd

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/wait"
	"github.com/yurt-sandbox/yurt/vault"
)

const (
	// identityInterval is how soon the process gets an identity that Nomad has renewed.
	identityInterval = 5 * time.Second
	maxIdentityBytes = 64 << 10
	// leasePatience is how long a slow process may delay the freezing or thawing of a VM.
	leasePatience = time.Second
)

type Sandbox struct {
	// VM tells a sandbox from its other generations, which have the same ID.
	ID, VM, Tenant string
	// Dir is the sandbox's own directory, and the same one after a restart.
	Dir, AuditPath string
	// IdentityFile is empty for a job that can use no credential.
	IdentityFile string
	// Lease says until when the guest's traffic may pass, if it needs a lease. Call ShareLease when that changes.
	Lease func() (end time.Time, needed bool)
}

// Gateway is the plugin's handle on one sandbox in its tenant's process. It is safe for concurrent use.
type Gateway struct {
	supervisor *Supervisor
	sandbox    Sandbox
	busy       atomic.Bool

	// mu is held while the state changes and is sent, so that no older state can overtake a newer.
	mu        sync.Mutex
	want      state
	namespace egress.Namespace
	tenant    *tenant // nil before the first use, and after Release
	released  bool
	told      *daemon // the process that has want, or nil
	jwtRead   time.Time
	warned    time.Time
}

// Gateway starts nothing. Once the result has been used, it needs Release.
func (s *Supervisor) Gateway(sandbox Sandbox) *Gateway {
	return &Gateway{supervisor: s, sandbox: sandbox}
}

// Open lets the guest's traffic pass, under both policies. What an earlier plugin had opened goes on unbroken.
// The namespace must stay open until Close, which is needed after a failure too.
func (g *Gateway) Open(namespace egress.Namespace, pool, p policy.Policy, start audit.Start) error {
	if err := egress.InstallFirewall(namespace); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.namespace, g.want.Open, g.want.Pool, g.want.Policy, g.want.Since, g.want.Sent = namespace, true, pool, p, start.Time, start.Sent
	return g.tell(false)
}

// SetPolicy replaces the sandbox's policy. What the new one does not allow has been cut when it returns.
func (g *Gateway) SetPolicy(p policy.Policy) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.want.Open {
		return errNotServed
	}
	g.want.Policy = p
	return g.tell(false)
}

// ShareLease tells the process of a renewed lease. If it cannot, the earlier one runs out there.
func (g *Gateway) ShareLease() { g.tellLease(false) }

// Cut ends the lease that the process has, and resets the connections and requests under way.
func (g *Gateway) Cut() { g.tellLease(true) }

func (g *Gateway) tellLease(cut bool) {
	wait.AtMost(leasePatience, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.want.Open {
			_ = g.tell(cut) // refresh tries again
		}
	})
}

// Busy reports whether a connection or request of the guest was under way at the process's last report.
func (g *Gateway) Busy() bool { return g.busy.Load() }

// Close cuts every connection. The firewall stays, so the guest has no network.
func (g *Gateway) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.want, g.namespace = state{JWT: g.want.JWT}, nil
	if g.tenant == nil {
		return
	}
	if d := g.tenant.current(); d != nil {
		_, _ = g.tenant.order(d, request{Op: opClose, VM: g.sandbox.VM})
	}
}

// tell sends the state to the process, and to a new one if that has failed. The caller holds mu.
func (g *Gateway) tell(cut bool) error {
	if g.released {
		return errNotServed
	}
	if g.tenant == nil {
		g.tenant = g.supervisor.join(g)
		g.readIdentity()
	}
	g.told = nil
	r := request{Op: opPut, VM: g.sandbox.VM, State: g.want}
	r.State.ID, r.State.Broker, r.State.Cut = g.sandbox.ID, g.hasBroker(), cut
	if end, needed := g.sandbox.Lease(); needed {
		r.State.Lease = deadlineAt(end)
	}
	var broken error
	for range 2 {
		d, err := g.tenant.running(g.sandbox.Tenant)
		if err != nil {
			return err
		}
		var out reply
		if out, broken = g.tenant.order(d, r); broken == nil && out.NeedsFiles {
			files, err := g.openFiles()
			if err != nil {
				return err
			}
			out, broken = g.tenant.order(d, r, files...)
			closeAll(files) // so that the ports close with the process
		}
		if broken == nil {
			if out.Failure == nil {
				g.told = d
			}
			return out.Failure.err()
		}
	}
	return fault.Wrap(broken, fault.Unavailable, "the tenant's gateway process does not answer, so its sandboxes have no network; see the node's log")
}

func (g *Gateway) hasBroker() bool { return g.sandbox.IdentityFile != "" && g.supervisor.vault != nil }

func (g *Gateway) openFiles() ([]*os.File, error) {
	session, err := vault.OpenSessionState(g.sandbox.Dir)
	if err != nil || !g.want.Open {
		return []*os.File{session}, err
	}
	f, err := egress.OpenFiles(g.sandbox.Dir, g.sandbox.AuditPath, g.namespace)
	if err != nil {
		return nil, errors.Join(err, session.Close())
	}
	return []*os.File{session, f.Log, f.Names, f.TCP, f.UDP}, nil
}

// readIdentity keeps the last one if it finds none, as while Nomad is rewriting the file. The caller holds mu.
func (g *Gateway) readIdentity() {
	g.jwtRead = time.Now()
	file, err := os.OpenFile(g.sandbox.IdentityFile, os.O_RDONLY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	defer file.Close()
	if jwt, _ := io.ReadAll(io.LimitReader(file, maxIdentityBytes)); len(jwt) > 0 && string(jwt) != g.want.JWT {
		g.want.JWT, g.told = string(jwt), nil
	}
}

// refresh gives the sandbox to a process that is new, and passes on a renewed identity.
func (g *Gateway) refresh() {
	if !g.mu.TryLock() { // the tenant's other sandboxes need not wait for this one
		return
	}
	defer g.mu.Unlock()
	if g.released {
		return
	}
	if time.Since(g.jwtRead) >= identityInterval {
		g.readIdentity()
	}
	if _, err := g.upToDate(); err != nil && time.Since(g.warned) > time.Minute {
		g.warned = time.Now()
		g.supervisor.log.Warn("cannot bring a sandbox's gateway up to date", "sandbox", g.sandbox.ID, "error", err)
	}
}

// upToDate returns the process once it has the sandbox's state. The caller holds mu.
func (g *Gateway) upToDate() (*daemon, error) {
	if g.told != nil && g.told == g.tenant.current() {
		return g.told, nil
	}
	err := g.tell(false)
	return g.told, err
}

// ask makes a call that changes nothing. If the process has died, it asks the next one.
func (g *Gateway) ask(ctx context.Context, r request) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	out, rest, err := g.stream(ctx, r)
	if err == nil {
		_ = rest.Close()
	}
	return out, err
}

func (g *Gateway) stream(ctx context.Context, r request) (out reply, rest io.ReadCloser, err error) {
	r.VM = g.sandbox.VM
	for try := 0; try < 2 && ctx.Err() == nil; try++ {
		g.mu.Lock()
		if try > 0 {
			g.told = nil
		}
		d, down := g.upToDate()
		g.mu.Unlock()
		if down != nil {
			return out, nil, down
		}
		if out, rest, err = d.stream(ctx, r); err == nil && out.Failure != nil {
			_ = rest.Close()
			return reply{}, nil, out.Failure.err()
		} else if err == nil {
			return out, rest, nil
		}
	}
	return out, nil, fault.Wrap(errors.Join(ctx.Err(), err), fault.Unavailable, "the sandbox's gateway did not answer; try again shortly")
}
