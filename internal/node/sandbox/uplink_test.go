package sandbox

import (
	"context"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/template"
)

var (
	pypiOnly   = policy.Policy{Allow: []string{"pypi"}}
	secretOnly = policy.Policy{Credentials: []policy.Credential{{Host: "api.example.com", Secret: "token"}}}
	pypiSecret = policy.Policy{Allow: pypiOnly.Allow, Credentials: secretOnly.Credentials, Headers: []policy.HeaderRule{{Host: "a.example.com", Secret: "set"}}}
)

func networkIn(spec Spec, hasBroker bool, owner string, p policy.Policy) template.Network {
	b := &Builder{st: &state{spec: spec}, egress: &Egress{hasBroker: hasBroker}}
	return b.networkFor(template.Build{Owner: owner, Network: template.Network{Policy: p}})
}

func TestABootGetsSecretsOnlyForItsTenantsOwnBuild(t *testing.T) {
	for name, test := range map[string]struct {
		owner       string
		hasBroker   bool
		built, want policy.Policy
	}{
		"its own":                     {"acme", true, pypiSecret, pypiSecret},
		"an earlier release's":        {"acme", true, policy.Policy{}, policy.Policy{}},
		"shared":                      {disks.SharedOwner, true, pypiSecret, pypiOnly},
		"shared, with only a secret":  {disks.SharedOwner, true, secretOnly, policy.Policy{}},
		"in a job with no identity":   {"acme", false, pypiSecret, pypiOnly},
		"where none can be inspected": {"acme", false, policy.Policy{Allow: pypiOnly.Allow, Inspect: true}, policy.Policy{}},
	} {
		got := networkIn(Spec{Tenant: "acme"}, test.hasBroker, test.owner, test.built)
		if !reflect.DeepEqual(got.Policy, test.want) || got.Open() != (got.Via != "") {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestBootsShareASnapshotOnlyWithinATenantAndAPoolsPolicy(t *testing.T) {
	via := func(spec Spec) string { return networkIn(spec, true, disks.SharedOwner, pypiOnly).Via }
	first := via(Spec{Tenant: "acme", Pool: "one", Egress: pypiOnly})
	if first != via(Spec{Tenant: "acme", Pool: "two", Egress: pypiOnly}) {
		t.Error("two pools with one policy each boot the template")
	}
	if first == via(Spec{Tenant: "other", Egress: pypiOnly}) || first == via(Spec{Tenant: "acme"}) {
		t.Error("what one gateway let in reaches the sandboxes of another")
	}
}

// bootHost notes what is asked of the gateway that it gave out last.
type bootHost struct {
	stubHost
	gateway *bootGateway
}

func (h bootHost) Gateway(sandbox gatewayd.Sandbox) host.Gateway {
	*h.gateway = bootGateway{sandbox: sandbox}
	return h.gateway
}

type bootGateway struct {
	stubGateway
	sandbox  gatewayd.Sandbox
	policies []policy.Policy
	released bool
}

func (g *bootGateway) Open(_ egress.Namespace, pool, p policy.Policy, _ audit.Start) error {
	g.policies = append(g.policies, pool, p)
	return nil
}

func (g *bootGateway) SetPolicy(p policy.Policy) error {
	g.policies = append(g.policies, p)
	return nil
}
func (g *bootGateway) Release(context.Context) error { g.released = true; return nil }

func TestABootsGatewayStaysWithinItsAllocationAndLeavesOnlyNames(t *testing.T) {
	gateway := new(bootGateway)
	r := running(t, func(r *Rig) { r.Config.Host, r.stored.Spec.Egress = bootHost{gateway: gateway}, pypiOnly })
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	link, err := r.Builder.connect(ctx, nil, secretOnly)
	check(t, err)
	given := gateway.sandbox
	deadline, _ := ctx.Deadline()
	if end, needed := given.Lease(); given.Tenant != "acme" || given.VM == r.st.vm || given.AuditPath == r.Egress.logPath || !needed || !end.Equal(deadline) {
		t.Errorf("the gateway is for %+v, until %s", given, end)
	}

	check(t, os.MkdirAll(filepath.Dir(given.AuditPath), 0o700))
	refusal := `{"v":1,"verdict":"deny","host":"a.example.com"}` + "\n"
	check(t, os.WriteFile(given.AuditPath, []byte(refusal+refusal+`{"v":1,"verdict":"allow","host":"pypi.org"}`+"\n"), 0o600))
	if err := link.Explain(fault.New(fault.StartFailed, "it exited")); !strings.Contains(fault.Public(err).Message, "it exited\nthe gateway refused a.example.com;") {
		t.Errorf("a failure reads %q", err)
	}
	check(t, link.Explain(nil))

	const names = "yurt-names 1\n0 pypi.org\n"
	out := t.TempDir()
	check(t, egress.RestoreNames(given.Dir, names))
	check(t, os.WriteFile(filepath.Join(given.Dir, "token"), nil, 0o600))
	check(t, link.Cut(out))
	link.Close()
	kept, _ := egress.Names(out)
	files, _ := os.ReadDir(out)
	if _, err := os.Stat(given.Dir); kept != names || len(files) != 1 || err == nil || !gateway.released {
		t.Errorf("it left the names %q among %v, its directory gives %v, and released is %t", kept, files, err, gateway.released)
	}
	if want := []policy.Policy{pypiOnly, secretOnly, {}}; !slices.EqualFunc(gateway.policies, want, func(a, b policy.Policy) bool { return reflect.DeepEqual(a, b) }) {
		t.Errorf("the gateway had %+v", gateway.policies)
	}
}
