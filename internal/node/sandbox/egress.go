package sandbox

import (
	"cmp"
	"context"
	"os"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/credential"
	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// Egress is a sandbox's gateway, and the policy that it enforces.
type Egress struct {
	st      *state
	vm      *vm
	gateway host.Gateway
	logPath string
	// hasVault is the node's part of injecting credentials, and hasBroker is set if the task also has the identity for it.
	hasVault, hasBroker bool
	// changing keeps two changes of policy from overtaking each other.
	changing sync.Mutex
}

func newEgress(st *state, v *vm, node *Shared) *Egress {
	e := &Egress{st: st, vm: v, logPath: node.AuditPath(st.spec.Tenant, st.id), hasVault: node.CA != nil}
	e.hasBroker = e.hasVault && st.spec.IdentityFile != ""
	e.gateway = node.Host.Gateway(gatewayd.Sandbox{
		ID: st.id, VM: st.vm, Tenant: st.spec.Tenant, Dir: st.dir, AuditPath: e.logPath, IdentityFile: st.spec.IdentityFile, Lease: st.lease.End,
	})
	return e
}

// warm gets what interception needs ahead of time. With that in hand, the
// gateway can still tell a guest why its request failed when Vault is away.
func (e *Egress) warm() {
	if !e.hasBroker || e.st.ended() {
		return
	}
	if err := e.gateway.Warm(e.st.life); err != nil && !e.st.ended() {
		e.st.log.Warn("cannot get an interception certificate yet", "error", err)
	}
}

func (e *Egress) open(context.Context) error {
	e.st.undo = append(e.st.undo, e.gateway.Close)
	r := e.st.current()
	return e.gateway.Open(e.vm.net.Namespace, r.Spec.Egress, r.Egress, r.logStart())
}

func (e *Egress) release() { releaseGateway(e.st, e.gateway) }

func releaseGateway(st *state, gateway host.Gateway) {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	if err := gateway.Release(ctx); err != nil {
		st.log.Warn("cannot revoke the sandbox's Vault token and leases, which will expire instead", "error", err)
	}
}

func (r Record) logStart() audit.Start { return audit.Start{Time: r.MadeAt, Sent: r.Outbound} }

// activeSince also goes by the egress log, which has the requests that were too brief to be seen under way.
func (e *Egress) activeSince(moment time.Time) bool {
	log, err := os.Stat(e.logPath)
	return e.gateway.Busy() || err == nil && log.ModTime().After(moment)
}

func (e *Egress) Explain(ctx context.Context, method, url string) (audit.Decision, error) {
	return e.gateway.Explain(ctx, method, url)
}

// admit refuses a policy whose credentials could never be injected.
func (e *Egress) admit(ctx context.Context, p policy.Policy) error {
	switch {
	case len(p.Credentials)+len(p.Headers) == 0 && !p.Inspect:
		return nil
	case !e.hasVault:
		return fault.New(fault.Invalid, "credentials and inspection need Vault; add a vault block to the yurt plugin's configuration on this node")
	case !e.hasBroker:
		return errNoBroker
	}
	// An outage is no reason to refuse: each request is checked again, and fails closed.
	if err := e.gateway.Check(ctx, p); fault.CodeOf(err) != fault.Unavailable {
		return err
	}
	return nil
}

// narrow turns a request into a policy that this sandbox may have.
func (e *Egress) narrow(ctx context.Context, request policy.Request) (policy.Policy, error) {
	narrowed, err := policy.Narrow(e.st.spec.Egress, request)
	if err != nil {
		return narrowed, err
	}
	return narrowed, e.admit(ctx, narrowed)
}

// Set changes the policy of a running sandbox.
func (e *Egress) Set(ctx context.Context, change nodeapi.EgressChange) error {
	ctx, cancel := e.st.limited(ctx, guestTimeout)
	defer cancel()
	// Of an amendment only what it adds is checked, so that a deleted secret cannot keep a deny rule out.
	asked, err := policy.Policy(change.Egress), error(nil)
	if !change.Amend {
		asked, err = policy.Narrow(e.st.spec.Egress, change.Egress)
	}
	if err == nil {
		err = cmp.Or(asked.OnlySecrets(change.Secrets), e.admit(ctx, asked))
	}
	if err == nil {
		err = e.enforce(asked, change.Amend)
	}
	if err != nil {
		return err
	}
	e.st.event("Egress policy changed")
	// The guest is asked last, so that one which does not answer cannot keep its old policy.
	if env := withPlaceholders(nil, asked); len(env) > 0 {
		if err := e.vm.net.Guest.AddEnv(ctx, env); err != nil {
			return fault.Wrap(err, fault.Unavailable, "the policy is in force, but the guest did not take its placeholder variables")
		}
	}
	return nil
}

// enforce stores a policy before applying it, so that a restart never brings back a wider one.
func (e *Egress) enforce(p policy.Policy, amend bool) (err error) {
	e.changing.Lock()
	defer e.changing.Unlock()
	if amend {
		if p, err = policy.Amend(e.st.spec.Egress, e.st.current().Egress, policy.Request(p)); err != nil {
			return err
		}
	}
	if err := e.st.amend(func(r *Record) { r.Egress = p }); err != nil {
		return err
	}
	return e.gateway.SetPolicy(p)
}

// withPlaceholders returns env and the variables that stand for the policy's secrets.
func withPlaceholders(env map[string]string, p policy.Policy) map[string]string {
	all := merged(env, nil)
	for _, c := range p.Credentials {
		if c.Env != "" {
			all[c.Env] = credential.Placeholder(c.Secret)
		}
	}
	return all
}
