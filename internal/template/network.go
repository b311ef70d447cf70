package template

import (
	"context"
	"crypto/rand"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
)

// Network is what a build's start and ready commands may reach. The zero Network is none.
type Network struct {
	Policy policy.Policy `json:"policy"`
	// Via stands for all else that decides what the commands get: whose gateway it is, and its pool's policy.
	// Boots that differ in it share no snapshot.
	Via string `json:"via"`
}

// Open reports whether the policy allows anything.
func (n Network) Open() bool { return len(n.Policy.Allow)+len(n.Policy.Credentials) > 0 }

// Uplink is the gateway of one boot.
type Uplink interface {
	// CA is what the guest must trust while it is connected, or nil.
	CA() []byte
	// Cut resets the guest's connections, and puts in dir what its clones' gateways must know.
	Cut(dir string) error
	// Explain adds what the gateway has refused to the error of a command.
	Explain(error) error
	Close()
}

// Connector opens a gateway in the namespace of a boot, for no longer than ctx's deadline.
type Connector func(ctx context.Context, namespace *tapnet.Namespace, p policy.Policy) (Uplink, error)

// unplugged is the Uplink of a boot that has no network.
type unplugged struct{}

func (unplugged) CA() []byte              { return nil }
func (unplugged) Cut(string) error        { return nil }
func (unplugged) Explain(err error) error { return err }
func (unplugged) Close()                  {}

// trust has the guest trust ca in place of the one before, and gives it no name of its own.
func trust(ctx context.Context, agent *guest.Client, ca []byte) error {
	entropy := make([]byte, guest.MinEntropy)
	_, _ = rand.Read(entropy) // it never fails
	return agent.Wake(ctx, &guest.Rebirth{Identity: guest.Identity{Hostname: "localhost", Entropy: entropy, CA: ca}})
}

// settle freezes the guest's processes, so that none runs in a clone before Prepare has given it its own name and randomness.
// It leaves the guest with no CA and no connection. The processes are frozen by the time these are cut, so they open no other.
func settle(ctx context.Context, agent *guest.Client, uplink Uplink, out string) error {
	if uplink.CA() != nil {
		if err := trust(ctx, agent, nil); err != nil {
			return err
		}
	}
	if err := agent.Quiesce(ctx); err != nil {
		return err
	}
	if err := uplink.Cut(out); err != nil {
		return err
	}
	return agent.Flush(ctx) // its answer also shows that the resets, which went before it, have arrived
}
