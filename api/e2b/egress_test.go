package e2b

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

func TestEgressRefusals(t *testing.T) {
	for _, c := range [][2]string{{"a.test", ""}, {"a.test", "10.0.0.0/8"}, {"", "a.test"}, {"a.test:443", "0.0.0.0/0"}, {"pypi", "0.0.0.0/0"}} {
		if _, err := egressRequest(strings.Fields(c[0]), strings.Fields(c[1]), true); fault.CodeOf(err) != fault.Invalid {
			t.Errorf("allowOut %q, denyOut %q: %v", c[0], c[1], err)
		}
	}
}

func TestEgressTranslationIsExact(t *testing.T) {
	address := func(last byte) netip.Addr { return netip.AddrFrom4([4]byte{203, 0, 113, last}) }
	ranges := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		bits := rapid.SampledFrom([]int{0, 8, 24, 25, 26, 28, 31, 32}).Draw(t, "bits")
		return netip.PrefixFrom(address(rapid.Byte().Draw(t, "byte")), bits).String()
	}), 0, 4)
	rapid.Check(t, func(t *rapid.T) {
		allowOut, denyOut, internet := ranges.Draw(t, "allowOut"), ranges.Draw(t, "denyOut"), rapid.Bool().Draw(t, "internet")
		request, err := egressRequest(allowOut, denyOut, internet)
		if err != nil {
			t.Fatal(err)
		}
		p, err := policy.Narrow(policy.Policy{Allow: []string{"*"}}, request)
		if err != nil {
			t.Fatal(err)
		}
		m, err := policy.NewMatcher(p, p)
		if err != nil {
			t.Fatal(err)
		}
		for last := range 256 {
			addr := address(byte(last))
			holds := func(text string) bool { return netip.MustParsePrefix(text).Contains(addr) }
			want := slices.ContainsFunc(allowOut, holds) || internet && !slices.ContainsFunc(denyOut, holds)
			if got := m.Connection(policy.Target{Addr: addr, Port: 443, Direct: true}); got.Allowed != want {
				t.Fatalf("%s: %+v under %+v", addr, got, p)
			}
		}
	})
}
