package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// BootSuffix follows a sandbox's id in the name of the egress log of a template's boot in its allocation.
const BootSuffix = "-boot"

// maxRefusals is how many destinations the error of a start command names.
const maxRefusals = 5

// networkFor returns what a build's commands may reach when this sandbox's allocation boots it.
func (b *Builder) networkFor(build template.Build) template.Network {
	spec, network := b.st.spec, build.Network
	// A secret's name means another secret to each tenant, and a shared build's commands are not the tenant's.
	if build.Owner == disks.SharedOwner || !b.egress.hasBroker {
		network.Policy = withoutSecrets(network.Policy)
	}
	if !network.Open() || network.Policy.Inspect && !b.egress.hasBroker {
		return template.Network{}
	}
	network.Via = hexid.Digest(fmt.Sprintf("%q %t %#v", spec.Tenant, b.egress.hasBroker, spec.Egress))
	return network
}

// withoutSecrets also closes the hosts that only a credential had opened.
func withoutSecrets(p policy.Policy) policy.Policy {
	p.Credentials, p.Headers = nil, nil
	return p
}

// uplink is the gateway of a template's boot. It has the sandbox's identity and pool, but a log,
// names and a Vault token of its own, since a warm slot's gateway is open beside it.
type uplink struct {
	gateway      host.Gateway
	st           *state
	dir, logPath string
	ca           []byte
}

// connect is the template.Connector of the sandbox's allocation.
func (b *Builder) connect(ctx context.Context, namespace *tapnet.Namespace, p policy.Policy) (_ template.Uplink, err error) {
	st, id := b.st, b.st.id+BootSuffix
	u := &uplink{st: st, dir: filepath.Join(st.dir, "boot"), logPath: b.node.AuditPath(st.spec.Tenant, id)}
	if b.egress.hasBroker {
		if u.ca, err = b.node.CA(ctx, st.spec.Tenant); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(os.RemoveAll(u.dir), os.Mkdir(u.dir, 0o700)); err != nil { // a killed plugin leaves one
		return nil, err
	}
	// The lease ends the boot's network on time even if the plugin is killed.
	u.gateway = b.node.Host.Gateway(gatewayd.Sandbox{
		ID: id, VM: newID(), Tenant: st.spec.Tenant, Dir: u.dir, AuditPath: u.logPath, IdentityFile: st.spec.IdentityFile, Lease: ctx.Deadline,
	})
	if err := u.gateway.Open(namespace, st.spec.Egress, p, audit.Start{Time: time.Now()}); err != nil {
		u.Close()
		return nil, err
	}
	return u, nil
}

func (u *uplink) CA() []byte { return u.ca }

// Cut keeps the stand-in addresses, since the guest's programs remember what they have looked up.
func (u *uplink) Cut(dir string) error {
	if err := u.gateway.SetPolicy(policy.Policy{}); err != nil {
		return err
	}
	u.gateway.Close()
	return copyNames(u.dir, dir)
}

func copyNames(from, to string) error {
	names, err := egress.Names(from)
	if err != nil {
		return err
	}
	return egress.RestoreNames(to, names)
}

func (u *uplink) Explain(err error) error {
	if fault.CodeOf(err) != fault.StartFailed {
		return err
	}
	log, _ := audit.Read(u.logPath) // the command's own error matters more
	var refused []string
	for _, d := range log {
		if to := audit.Printable(d.Destination(), 100); d.Verdict == audit.Deny && len(refused) < maxRefusals && !slices.Contains(refused, to) {
			refused = append(refused, to)
		}
	}
	if len(refused) == 0 {
		return err
	}
	return fault.New(fault.StartFailed, "%s\nthe gateway refused %s; the commands reach only what both the build's policy and the pool's or job's allow",
		fault.Public(err).Message, strings.Join(refused, ", "))
}

func (u *uplink) Close() {
	u.gateway.Close()
	releaseGateway(u.st, u.gateway)
	_ = os.RemoveAll(u.dir) // or it goes with the sandbox's
}
