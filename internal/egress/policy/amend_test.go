package policy

import (
	"reflect"
	"testing"
)

func TestAChangeWithoutAllowKeepsThePolicyInForce(t *testing.T) {
	pools, own, other := Credential{Host: "pool.test", Secret: "p"}, Credential{Host: "a.test", Secret: "a"}, Credential{Host: "b.test", Secret: "b"}
	pool := Policy{Allow: []string{"*:443"}, Credentials: []Credential{pools}}
	// Its allow rule is wider than the pool's, as after the pool has changed. That must not keep a deny rule out.
	inForce := Policy{Allow: []string{"a.test"}, Deny: []string{"a.test/x"}, Credentials: []Credential{pools, own}, Headers: []HeaderRule{{"a.test", "set"}}}
	for _, c := range []struct {
		request Request
		change  func(*Policy)
	}{
		{Request{Deny: []string{"c.test"}}, func(p *Policy) { p.Deny = []string{"a.test/x", "c.test"} }},
		{Request{Inspect: true}, func(p *Policy) { p.Inspect = true }},
		{Request{Credentials: []Credential{other}}, func(p *Policy) { p.Credentials = []Credential{pools, other} }},
	} {
		want := inForce
		c.change(&want)
		if got, err := Amend(pool, inForce, c.request); !c.request.Amends() || err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%+v gave %+v, %v", c.request, got, err)
		}
	}
	if got, err := Amend(pool, Policy{Inspect: true}, Request{Deny: []string{"c.test"}}); err != nil || len(got.Allow) > 0 || !got.Inspect {
		t.Errorf("a policy that allowed nothing became %+v, %v", got, err)
	}
	if _, err := Amend(pool, inForce, Request{Credentials: []Credential{{Host: "b.test:8443", Secret: "b"}}}); err == nil {
		t.Error("a credential widened the pool's policy")
	}
	if (Request{}).Amends() || (Request{Allow: []string{}, Deny: []string{"c.test"}}).Amends() {
		t.Error("a reset, or a request with an allow list, does not replace the policy")
	}
}
