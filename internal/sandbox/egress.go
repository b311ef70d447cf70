package sandbox

import (
	"cmp"
	"context"
	"maps"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/credential"
	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

func (s *Sandbox) newGateway() *gatewayd.Gateway {
	return s.host.gateways.Gateway(gatewayd.Sandbox{
		ID: s.id, VM: s.vm, Tenant: s.spec.Tenant, Dir: s.dir, AuditPath: s.host.auditPath(s.spec.Tenant, s.id),
		IdentityFile: s.spec.IdentityFile, Lease: s.lease.end,
	})
}

// hasBroker is false if the task has no identity or the node no Vault.
func (s *Sandbox) hasBroker() bool { return s.spec.IdentityFile != "" && s.host.vault != nil }

// warmBroker gets what interception needs ahead of time. With that in hand, the
// gateway can still tell a guest why its request failed when Vault is away.
func (s *Sandbox) warmBroker() {
	if err := s.gateway.Warm(s.life); err != nil && !s.Ended() {
		s.log.Warn("cannot get an interception certificate yet", "error", err)
	}
}

func (l *launch) checkCredentials(ctx context.Context) error { return l.admit(ctx, l.spec.Egress) }

func (l *launch) findCA(ctx context.Context) (err error) {
	if l.hasBroker() {
		l.ca, err = l.host.vault.CA(ctx, l.spec.Tenant)
	}
	return err
}

var errNoBroker = fault.New(fault.Invalid, `credentials and inspection need the gateway's identity; add to the task: `+
	`identity { name = "yurt_egress", aud = ["yurt-egress"], ttl = "1h", file = true }`)

// admit refuses a policy whose credentials could never be injected.
func (s *Sandbox) admit(ctx context.Context, p policy.Policy) error {
	switch {
	case len(p.Credentials)+len(p.Headers) == 0 && !p.Inspect:
		return nil
	case s.host.vault == nil:
		return fault.New(fault.Invalid, "credentials and inspection need Vault; add a vault block to the yurt plugin's configuration on this node")
	case !s.hasBroker():
		return errNoBroker
	}
	// An outage is no reason to refuse: each request is checked again, and fails closed.
	if err := s.gateway.Check(ctx, p); fault.CodeOf(err) != fault.Unavailable {
		return err
	}
	return nil
}

func (s *Sandbox) openGateway(context.Context) error {
	s.onRelease(s.gateway.Close)
	r := s.current()
	return s.gateway.Open(s.network, s.spec.Egress, r.Egress, r.logStart())
}

func (r record) logStart() audit.Start { return audit.Start{Time: r.MadeAt, Sent: r.Outbound} }

// sent is all that the sandbox has sent.
func (s *Sandbox) sent() audit.Outbound { return s.gateway.Sent(s.current().logStart()) }

// narrow turns a request into a policy that this sandbox may have.
func (s *Sandbox) narrow(ctx context.Context, request policy.Request) (policy.Policy, error) {
	narrowed, err := policy.Narrow(s.spec.Egress, request)
	if err != nil {
		return narrowed, err
	}
	return narrowed, s.admit(ctx, narrowed)
}

func (s *Sandbox) setEgress(ctx context.Context, change nodeapi.EgressChange) (nodeapi.Sandbox, error) {
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	// Of an amendment only what it adds is checked, so that a deleted secret cannot keep a deny rule out.
	asked, err := policy.Policy(change.Egress), error(nil)
	if !change.Amend {
		asked, err = policy.Narrow(s.spec.Egress, change.Egress)
	}
	if err == nil {
		err = cmp.Or(asked.OnlySecrets(change.Secrets), s.admit(ctx, asked))
	}
	if err == nil {
		err = s.enforce(asked, change.Amend)
	}
	if err != nil {
		return nodeapi.Sandbox{}, err
	}
	s.event("Egress policy changed")
	// The guest is asked last, so that one which does not answer cannot keep its old policy.
	if env := withPlaceholders(nil, asked); len(env) > 0 {
		if err := s.guest.AddEnv(ctx, env); err != nil {
			return nodeapi.Sandbox{}, fault.Wrap(err, fault.Unavailable, "the policy is in force, but the guest did not take its placeholder variables")
		}
	}
	return s.view(), nil
}

// enforce stores a policy before applying it, so that a restart never brings back a wider one.
func (s *Sandbox) enforce(p policy.Policy, amend bool) (err error) {
	s.changingPolicy.Lock()
	defer s.changingPolicy.Unlock()
	if amend {
		if p, err = policy.Amend(s.spec.Egress, s.current().Egress, policy.Request(p)); err != nil {
			return err
		}
	}
	if err := s.amend(func(r *record) { r.Egress = p }); err != nil {
		return err
	}
	return s.gateway.SetPolicy(p)
}

// withPlaceholders returns env and the variables that stand for the policy's secrets.
func withPlaceholders(env map[string]string, p policy.Policy) map[string]string {
	all := map[string]string{}
	maps.Copy(all, env)
	for _, c := range p.Credentials {
		if c.Env != "" {
			all[c.Env] = credential.Placeholder(c.Secret)
		}
	}
	return all
}
