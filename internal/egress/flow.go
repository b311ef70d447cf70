package egress

import (
	"slices"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// flow is a connection or request under way, which a new policy must judge again.
type flow struct {
	decision audit.Decision
	check    func(*policy.Matcher) *refusal
	cut      func()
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

var errFencedOff = deny(ruleFenced, "the node has lost touch with the cluster, and this sandbox may be running elsewhere")

// fenced asks at every read, so that a process which was suspended passes nothing on before its timers fire.
func (g *Gateway) fenced() bool { return g.isFenced != nil && g.isFenced() }

// Cut resets the connections and requests under way. Call it when Config.Fenced turns true.
func (g *Gateway) Cut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for f := range g.flows {
		f.cut()
		delete(g.flows, f)
		g.refuse(f.decision, errFencedOff)
	}
}

// Sent returns all that the sandbox has sent, and the hosts to which it is still connected.
func (g *Gateway) Sent() audit.Outbound {
	g.mu.Lock()
	defer g.mu.Unlock()
	sent := g.audit.Sent()
	sent.Open = nil
	for f := range g.flows {
		sent.Open = append(sent.Open, audit.Decision{Host: f.decision.Host, Port: f.decision.Port}.Destination())
	}
	slices.Sort(sent.Open)
	sent.Open = slices.Compact(sent.Open)
	return sent
}

// Busy reports whether a connection or request of the guest is under way.
func (g *Gateway) Busy() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.flows) > 0
}
