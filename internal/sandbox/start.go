package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

const netnsFile = "netns"

// launch is the first start of a sandbox, and what its steps hand to each other.
type launch struct {
	*Sandbox
	work Workload
	ca   []byte
	// from is set for a sandbox that starts from a snapshot, and fork if it is not the one that took it.
	from *source
	fork bool
}

func (s *Sandbox) startSteps(work Workload) []step {
	l := &launch{Sandbox: s, work: work, fork: true}
	find := []step{{"prepare the template", l.findSnapshot}}
	start := []step{{"give way", s.giveWay}, {"restore the VM", l.restore}, {"give the guest its identity", l.prepareGuest}}
	if s.spec.FromSnapshot != "" {
		find = []step{{"fetch the snapshot", l.openSnapshot}, {"restore the gateway's names", l.restoreNames}}
		start = []step{{"resume the VM", l.startVM}, {"give the guest its identity", l.greetGuest}}
	}
	steps := slices.Concat(
		[]step{{"check the credentials", l.checkCredentials}, {"find the tenant's CA", l.findCA}, {"open the ports", s.openPorts}},
		find,
		[]step{{"make the network", l.createNetwork}, {"open the gateway", s.openGateway}},
		start,
		[]step{{"copy local/ to the guest", s.copyLocal}},
	)
	if s.spec.Pool != "" {
		return append(steps, step{"rehearse a command", s.rehearse}, step{"freeze the slot", l.keepWarm})
	}
	return slices.Concat([]step{{"check the tenant's key", s.checkKey}}, steps, []step{{"start the command", l.run}})
}

// reattachSteps take back a sandbox that an earlier process left warm or running.
func (s *Sandbox) reattachSteps() []step {
	return []step{
		{"find the VM again", s.reattach},
		{"open the gateway", s.openGateway},
		{"open the ports", s.openPorts},
		{"let the VM run", s.goOn},
	}
}

// goOn also undoes a freeze, for a snapshot or a full disk, that the earlier process did not live to undo.
func (s *Sandbox) goOn(context.Context) error {
	if r := s.current(); r.State == nodeapi.Running && !r.Still {
		s.thaw()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.armTimer()
	return nil
}

func (s *Sandbox) shape() template.Shape {
	return template.Shape{VCPUs: s.spec.VCPUs, MemoryMiB: s.current().guestMiB(), DiskMiB: s.spec.DiskMB}
}

func (s *Sandbox) vmSpec() vmm.Spec {
	shape, r := s.shape(), s.current()
	return vmm.Spec{
		ID: s.vm, Dir: s.dir, Netns: filepath.Join(s.dir, netnsFile), BaseDisk: r.Template.BaseDisk, TopDisk: r.Template.TopDisk, UID: r.UID,
		VCPUs: shape.VCPUs, MemoryMiB: shape.MemoryMiB, DiskMiB: shape.DiskMiB, DiskRate: s.host.diskRate,
		Limits: cgroup.Limits{CPUShares: s.spec.CPUMHz, CPUs: float64(shape.VCPUs) + vmmCPUs, Cores: s.spec.Cores, MemoryMiB: r.memoryLimitMiB()},
	}
}

// vmmCPUs is the processor time that the VMM's devices get on top of the guest's.
const vmmCPUs = 0.5

func (l *launch) createNetwork(context.Context) error {
	network, err := tapnet.Create(filepath.Join(l.dir, netnsFile), l.current().UID)
	if err != nil {
		return err
	}
	l.connect(network)
	return nil
}

// connect makes the clients that reach the guest through its namespace.
func (s *Sandbox) connect(network *tapnet.Namespace) {
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return network.DialGuest(ctx, guest.EnvdPort)
		},
		MaxResponseHeaderBytes: 64 << 10,
		IdleConnTimeout:        time.Minute,
	}
	s.network, s.guest = network, guest.NewClient(network.DialGuest)
	s.envd = envd.NewClient(&http.Client{Transport: transport}, "http://guest")
	s.onRelease(func() {
		transport.CloseIdleConnections()
		s.guest.Close()
		_ = network.Close()
	})
}

func (l *launch) restore(ctx context.Context) error {
	release, err := l.host.releaseOf(ctx, l.current().Template.VMM)
	if err != nil {
		return err
	}
	machine, err := release.Restore(ctx, l.vmSpec(), l.current().Template.Dir)
	if err != nil {
		return err
	}
	l.own(machine)
	return nil
}

func (s *Sandbox) reattach(ctx context.Context) error {
	machine, err := s.host.vmm.Reattach(ctx, s.vmSpec())
	if group, nameErr := cgroup.Named(s.vm); err == nil && nameErr == nil && s.spec.Cores == "" {
		if err := group.Share(); err != nil {
			s.log.Warn("the VM may run on reserved cores for now", "error", err)
		}
	}
	if errors.Is(err, vmm.ErrGone) {
		return s.vanished(ctx)
	} else if err != nil {
		return err
	}
	s.own(machine)
	network, err := tapnet.Open(filepath.Join(s.dir, netnsFile))
	if err != nil {
		return err
	}
	s.connect(network)
	return nil
}

func (s *Sandbox) own(machine vmm.Machine) {
	s.machine = machine
	s.current().Template.Keep()
	s.onRelease(s.killVM)
}

func (l *launch) prepareGuest(ctx context.Context) error {
	ctx, cancel := l.bounded(ctx)
	defer cancel()
	return l.guest.Prepare(ctx, l.identity(), l.env())
}

func (l *launch) identity() guest.Identity {
	entropy := make([]byte, 2*guest.MinEntropy)
	_, _ = rand.Read(entropy)
	return guest.Identity{Hostname: l.id, Entropy: entropy, CA: l.ca}
}

func (l *launch) env() map[string]string {
	r := l.current()
	env := map[string]string{
		"YURT_SANDBOX_ID": l.id,
		"E2B_SANDBOX":     "true",
		"E2B_SANDBOX_ID":  l.id,
		"E2B_TEMPLATE_ID": r.Spec.Template,
	}
	maps.Copy(env, l.work.Env)
	return withPlaceholders(env, r.Egress)
}

func (l *launch) keepWarm(ctx context.Context) error {
	if err := l.machine.Freeze(ctx); err != nil {
		return err
	}
	if err := addEnv(l.dir, l.work.Env); err != nil {
		return err
	}
	l.event("Slot %s is warm, on %s", l.id, l.host.vmmName)
	return l.update(func(r *record) { r.State = nodeapi.Warm })
}

func (l *launch) run(ctx context.Context) error {
	ctx, cancel := l.bounded(ctx)
	defer cancel()
	if err := holdLogs(l.dir, l.spec.Stdout, l.spec.Stderr); err != nil {
		return err
	}
	l.event("Sandbox %s is running, on %s", l.id, l.host.vmmName)
	command := l.command()
	// The record comes first: after a crash here, a command that never ran is better than one that runs twice.
	err := l.update(func(r *record) { r.State, r.StartedAt, r.HasCommand = nodeapi.Running, time.Now(), command != nil })
	if err != nil || command == nil {
		return err
	}
	return l.guest.StartTask(ctx, *command)
}
