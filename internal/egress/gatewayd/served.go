package gatewayd

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/credential"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/vault"
)

// served is one sandbox inside the gateway process.
type served struct {
	server  *server
	jwt     atomic.Pointer[string]
	broker  atomic.Pointer[credential.Sandbox]
	gateway atomic.Pointer[egress.Gateway] // it stays once closed, for what it has counted
	lease   lease

	mu      sync.Mutex // held for every change
	session *os.File
	policy  policy.Policy
}

// put brings the sandbox to a state. It takes the files over.
func (b *served) put(want state, files []*os.File) (needsFiles bool, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer func() { closeAll(files) }()
	b.jwt.Store(&want.JWT)
	if b.session == nil {
		if len(files) == 0 {
			return true, nil
		}
		b.session, files[0] = files[0], nil
		if want.Broker {
			b.broker.Store(b.server.brokers.Open(vault.SessionConfig{
				Tenant: b.server.tenant, JWT: func() string { return *b.jwt.Load() }, State: b.session, Logger: b.server.log.With("sandbox", want.ID),
			}))
		}
	}
	if !want.Open {
		return false, nil
	}
	b.lease.set(want.Lease, want.Cut, b.cut)
	if want.Cut {
		b.cut()
	}
	var err error
	switch gateway := b.gateway.Load(); {
	case gateway == nil && len(files) < maxFiles:
		return true, nil
	case gateway == nil:
		err = b.open(want, egress.Files{Log: files[1], Names: files[2], TCP: files[3], UDP: files[4]})
		files = files[:1]
	case !reflect.DeepEqual(want.Policy, b.policy):
		err = gateway.SetPolicy(want.Policy)
	}
	if err == nil {
		b.policy = want.Policy
	}
	return false, err
}

func (b *served) open(want state, files egress.Files) error {
	config := egress.Config{
		SandboxID: want.ID, Tenant: b.server.tenant, Start: audit.Start{Time: want.Since, Sent: want.Sent}, Pool: want.Pool, Policy: want.Policy,
		Fenced: b.lease.lapsed, Decided: b.server.recorder.decided, Logger: b.server.log,
	}
	if broker := b.broker.Load(); broker != nil {
		config.Broker = broker
	}
	gateway, err := b.server.node.Open(config, files)
	b.gateway.Store(gateway)
	return err
}

func (b *served) cut() {
	if gateway := b.gateway.Load(); gateway != nil {
		gateway.Cut()
	}
}

func (b *served) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lease.stop()
	if gateway := b.gateway.Load(); gateway != nil {
		_ = gateway.Close()
	}
}

// discard lets go of everything, and revokes nothing.
func (b *served) discard() {
	b.close()
	b.mu.Lock()
	defer b.mu.Unlock()
	if broker := b.broker.Load(); broker != nil {
		broker.Close()
	}
	_ = b.session.Close()
}

// ask answers the requests that change nothing.
func (b *served) ask(ctx context.Context, r request) (out reply, err error) {
	gateway, broker := b.gateway.Load(), b.broker.Load()
	switch {
	case r.Op == opSent && gateway != nil:
		sent := gateway.Sent()
		out.Sent.Outbound = sent
		for i := range min(len(sent.Latest), audit.MaxLatest) {
			out.Sent.Latest[i] = &sent.Latest[i]
		}
	case r.Op == opExplain && gateway != nil:
		out.Decision, err = gateway.Explain(ctx, r.Method, r.URL)
	case r.Op == opWarm && broker != nil:
		err = broker.Warm(ctx)
	case r.Op == opCheck && broker != nil:
		err = broker.Check(ctx, r.Policy)
	case r.Op == opLogin && broker != nil:
		out.User, out.Password, err = broker.Login(ctx, r.Secret, r.URL)
	default:
		err = fmt.Errorf("%s: %w", r.Op, errNotServed)
	}
	return out, err
}

// deadline is the end of a lease, in nanoseconds on two clocks that all processes share. Either ends it: the wall
// clock can be set back, and the time since boot may stand still while the node, if it is a VM, is suspended.
type deadline struct {
	Boot int64 `json:"boot"`
	Wall int64 `json:"wall"`
}

func sinceBoot() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every supported kernel has this clock
	return now.Nano()
}

// deadlineAt errs on the early side. The zero time gives one that has passed.
func deadlineAt(end time.Time) *deadline {
	if end.IsZero() {
		return &deadline{}
	}
	boot := sinceBoot()
	return &deadline{Boot: boot + int64(time.Until(end)), Wall: end.UnixNano()}
}

func (d *deadline) left() time.Duration {
	return time.Duration(min(d.Boot-sinceBoot(), d.Wall-time.Now().UnixNano()))
}

// lease closes a sandbox's way out when its time is up, whether or not a plugin runs.
type lease struct {
	end   atomic.Pointer[deadline] // nil if the sandbox needs none
	timer *time.Timer
}

func (l *lease) lapsed() bool {
	end := l.end.Load()
	return end != nil && end.left() <= 0
}

// set keeps a later end unless told to shorten it. A plugin that has just started has no lease
// yet, and the one that its predecessor was granted is still good. Calls must not overlap.
func (l *lease) set(end *deadline, shorten bool, onLapse func()) {
	if old := l.end.Load(); old != nil && end != nil && !shorten && end.left() < old.left() {
		end = old
	}
	l.end.Store(end)
	l.stop()
	if end != nil {
		l.timer = time.AfterFunc(end.left(), func() {
			if l.end.Load() == end {
				onLapse()
			}
		})
	}
}

func (l *lease) stop() {
	if l.timer != nil {
		l.timer.Stop()
	}
}
