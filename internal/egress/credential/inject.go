package credential

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/egress/credential/scrub"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/vault"
)

// injection is a request on its way to carrying secrets.
type injection struct {
	sandbox *Sandbox
	guest   *http.Request // as it came
	out     *http.Request
	secrets []string
	// hidden is what must not come back: the values, and the forms in which they were sent.
	hidden []string
}

// grant is a secret whose owner allows the request.
type grant struct {
	name   string
	secret *vault.Secret
	vault.Credential
}

// Inject allows for a host with several secrets, say one for each repository. Those whose owners
// allow the request are used, and if none does it is refused.
func (s *Sandbox) Inject(ctx context.Context, req *http.Request, rules []Rule) (Injection, error) {
	if err := checkRequest(req); err != nil {
		return nil, err
	}
	in := &injection{sandbox: s, guest: req, out: req.Clone(req.Context())}
	if err := in.addHeaderSets(ctx, rules); err != nil {
		return nil, err
	}
	grants, err := in.readSecrets(ctx, rules)
	if err != nil {
		return nil, err
	}
	if err := in.addSecrets(ctx, grants); err != nil {
		return nil, err
	}
	for _, rule := range rules {
		in.hidden = append(in.hidden, s.sent.of(rule)...)
	}
	return in, nil
}

// checkRequest repeats what the gateway has made sure of, since a secret depends on it.
func checkRequest(req *http.Request) error {
	named := url.URL{Host: cmp.Or(req.Host, req.URL.Host)}
	switch {
	case req.URL.Scheme != "https":
		return fault.New(fault.Forbidden, "secrets are sent only over HTTPS")
	case req.URL.Opaque != "" || !strings.EqualFold(strings.TrimSuffix(named.Hostname(), "."), strings.TrimSuffix(req.URL.Hostname(), ".")):
		return fault.New(fault.Forbidden, "the request names a host other than %s", req.URL.Hostname())
	case slices.Contains([]string{http.MethodTrace, "TRACK", http.MethodConnect}, strings.ToUpper(req.Method)):
		return fault.New(fault.Forbidden, "secrets are not sent with %s", req.Method)
	}
	return nil
}

func (in *injection) addHeaderSets(ctx context.Context, rules []Rule) error {
	for _, rule := range rules {
		if !rule.HeaderSet {
			continue
		}
		set, err := in.sandbox.session.HeaderSet(ctx, rule.Secret, in.out)
		if err != nil {
			return err
		}
		values := slices.Collect(maps.Values(set.Secrets))
		for name, value := range set.Headers {
			in.out.Header.Set(name, string(value))
			if maybeSecret(name, value) {
				values = append(values, value)
			}
		}
		in.sandbox.sent.add(rule, values...)
		in.secrets = append(append(in.secrets, rule.Secret), slices.Sorted(maps.Keys(set.Secrets))...)
	}
	return nil
}

// readSecrets returns the secrets that allow the request, or the first refusal if none does.
func (in *injection) readSecrets(ctx context.Context, rules []Rule) (grants []grant, refusal error) {
	for i, rule := range rules {
		if rule.HeaderSet || slices.Contains(rules[:i], rule) {
			continue
		}
		secret, err := in.sandbox.session.Secret(ctx, rule.Secret)
		if err != nil {
			return nil, err
		}
		if err := secret.CheckRequest(in.out); err != nil {
			refusal = cmp.Or(refusal, err)
			continue
		}
		c, err := secret.For(ctx, in.out)
		if err != nil {
			return nil, err
		}
		in.sandbox.sent.add(rule, c.Value, c.SessionToken)
		grants = append(grants, grant{rule.Secret, secret, c})
	}
	if len(grants) == 0 {
		return nil, refusal
	}
	return grants, nil
}

// addSecrets fills each place in the request once: with the secret whose placeholder the guest put
// there, else with the first whose scheme goes there.
func (in *injection) addSecrets(ctx context.Context, grants []grant) error {
	taken := map[place]bool{}
	var used, rest []grant
	for _, g := range grants {
		places, forms := swapPlaceholder(in.out, Placeholder(g.name), g.Credential)
		if len(places) == 0 {
			rest = append(rest, g)
			continue
		}
		for _, p := range places {
			taken[p] = true
		}
		used, in.hidden = append(used, g), append(in.hidden, forms...)
	}

	var aws *grant
	for _, g := range rest {
		at := placeOf(g.Credential)
		if g.Scheme == vault.SchemePlaceholder || taken[at] {
			continue
		}
		taken[at], used = true, append(used, g)
		if g.Scheme == vault.SchemeSigV4 {
			aws = &g // a signature covers the others, so it comes last
			continue
		}
		in.hidden = append(in.hidden, at.set(in.out, injectors[g.Scheme](g.Credential))...)
	}

	for _, g := range used {
		// What another secret added, such as a method override, must not get round these limits.
		if err := g.secret.CheckRequest(in.out); err != nil {
			return err
		}
		in.secrets = append(in.secrets, g.name)
	}
	if aws == nil {
		return nil
	}
	signature, err := signV4(ctx, in.out, aws.Credential, in.sandbox.bodies)
	in.hidden = append(in.hidden, signature)
	return err
}

func (in *injection) Secrets() []string { return in.secrets }

func (in *injection) Send(transport http.RoundTripper) (*http.Response, error) {
	resp, err := scrub.New(in.hidden...).RoundTrip(transport, in.out)
	if err != nil {
		return nil, err
	}
	resp.Request = in.guest
	return resp, nil
}

const (
	// earlierValues is how many values of a rule are remembered besides its present ones.
	earlierValues = 8
	// minGuessedSecret is the shortest text that is scrubbed only because it may be a secret.
	minGuessedSecret = 8
)

// history remembers what a sandbox has sent under each rule. A server can store a value and show it
// in a later reply: after a rotation, or to a request that carries another secret.
type history struct {
	mu     sync.Mutex
	values map[Rule][]string // newest first
}

func (h *history) add(rule Rule, values ...vault.Value) {
	var present []string
	for _, value := range values {
		value := strings.TrimSpace(string(value)) // as a header arrives
		present = append(present, value)
		// A server that is sent "token abc123" may well repeat only "abc123".
		if i := strings.LastIndexByte(value, ' '); i >= 0 && len(value[i+1:]) >= minGuessedSecret {
			present = append(present, value[i+1:])
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	earlier := slices.DeleteFunc(slices.Clone(h.values[rule]), func(value string) bool { return slices.Contains(present, value) })
	if h.values == nil {
		h.values = map[Rule][]string{}
	}
	h.values[rule] = append(present, earlier[:min(len(earlier), earlierValues)]...)
}

func (h *history) of(rule Rule) []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.values[rule]
}

// plainHeaders hold no secret, and their values turn up in honest replies.
var plainHeaders = []string{"Accept", "Accept-Language", "Cache-Control", "Content-Type", "Origin", "Referer", "User-Agent"}

// maybeSecret judges a header of a header set, which does not say which of its values are secret.
// To mask a value such as "true" or "application/json" would only break replies.
func maybeSecret(header string, value vault.Value) bool {
	return len(value) >= minGuessedSecret && !slices.Contains(plainHeaders, http.CanonicalHeaderKey(header))
}
