package policy

import (
	"slices"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Request is the policy that a caller asks for. The zero Request asks for the pool's.
type Request struct {
	// Allow takes the place of the pool's list. Nil inherits that list; empty allows nothing.
	Allow []string `json:"allow"`
	// The rest add to what the pool has.
	Deny        []string     `json:"deny,omitempty"`
	Inspect     bool         `json:"inspect,omitempty"`
	Credentials []Credential `json:"credentials,omitempty"`
	Headers     []HeaderRule `json:"headers,omitempty"`
}

// Validate returns an error that names the first rule which is wrong.
func (r Request) Validate() error { return Policy(r).Validate() }

// Narrow returns the policy of a sandbox in pool that asked for request,
// or an error that names the rule which asks for more than the pool has.
func Narrow(pool Policy, request Request) (Policy, error) {
	limit, err := compile(pool)
	if err != nil {
		return Policy{}, err
	}
	asked, err := compile(Policy(request))
	if err != nil {
		return Policy{}, err
	}
	for _, text := range request.Allow {
		rules, _ := parseRules([]string{text})
		if err := limit.admit(rules); err != nil {
			return Policy{}, err
		}
	}
	for _, host := range asked.credentials {
		// The pool's policy is enforced as well, so it is enough that it has some of the host.
		overlaps := host.EveryPort() && anyOverlaps(limit.allow, host.Host) || anyOverlaps(limit.allow, host.OrHTTPS())
		if !overlaps {
			return Policy{}, errWidens(host)
		}
		if err := limit.notDenied([]rule{host}); err != nil {
			return Policy{}, err
		}
	}

	narrowed := Policy{
		Allow:   slices.Clone(request.Allow),
		Deny:    union(pool.Deny, request.Deny),
		Inspect: pool.Inspect || request.Inspect,
		Headers: union(request.Headers, pool.Headers),
	}
	if request.Allow == nil {
		narrowed.Allow = slices.Clone(pool.Allow)
	}
	// A credential of the pool must not open a host that the request left out.
	written, _ := parseRules(request.Allow)
	for i, host := range limit.credentials {
		if request.Allow == nil || anyOverlaps(written, host.OrHTTPS()) {
			narrowed.Credentials = append(narrowed.Credentials, pool.Credentials[i])
		}
	}
	narrowed.Credentials = union(narrowed.Credentials, request.Credentials)
	return narrowed, narrowed.Validate()
}

// Amends reports whether a request that changes a sandbox's policy builds on the one in force:
// it asks for something, but says nothing of what is allowed.
func (r Request) Amends() bool {
	return r.Allow == nil && (r.Inspect || len(r.Deny)+len(r.Credentials) > 0)
}

// Amend returns the policy in force with the request's deny rules and inspection added. If the request has credentials,
// they replace those that are not the pool's. Only such a credential can allow something new: its own host.
func Amend(pool, inForce Policy, request Request) (Policy, error) {
	if _, err := Narrow(pool, request); err != nil {
		return Policy{}, err
	}
	amended := inForce
	amended.Deny, amended.Inspect = union(inForce.Deny, request.Deny), inForce.Inspect || request.Inspect
	if len(request.Credentials) > 0 {
		pools := slices.DeleteFunc(slices.Clone(inForce.Credentials), func(c Credential) bool { return !slices.Contains(pool.Credentials, c) })
		amended.Credentials = union(pools, request.Credentials)
	}
	return amended, amended.Validate()
}

// admit checks the rules that one line of an allow list stands for.
func (l layer) admit(rules []rule) error {
	for _, r := range rules {
		if !l.allowsAllOf(r) {
			return errWidens(r)
		}
	}
	return l.notDenied(rules)
}

func (l layer) allowsAllOf(r rule) bool {
	if len(r.methods) <= 1 {
		return slices.ContainsFunc(l.allow, func(have rule) bool { return have.covers(r) })
	}
	for _, method := range r.methods { // each may come from a different rule
		one := r
		one.methods = []string{method}
		if !l.allowsAllOf(one) {
			return false
		}
	}
	return true
}

// notDenied fails if nothing is left of rules once the deny list has had its say.
func (l layer) notDenied(rules []rule) error {
	var by int
	for _, r := range rules {
		if by = slices.IndexFunc(l.deny, func(deny rule) bool { return deny.covers(r) }); by < 0 {
			return nil
		}
	}
	return fault.New(fault.Forbidden, "egress rule %q would widen the pool's policy, which denies %q; a request can only narrow it",
		rules[0].text, l.deny[by].text)
}

func errWidens(r rule) error {
	return fault.New(fault.Forbidden,
		"egress rule %q would widen the pool's policy; ask for less, or add it to the allow list in the pool's job", r.text)
}

func union[T comparable](first, second []T) []T {
	all := slices.Clone(first)
	for _, item := range second {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}
