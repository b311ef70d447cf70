package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// chaosFault returns once what it broke is back.
type chaosFault struct {
	name string
	// target keeps two faults from fighting over one process: those that run at once have different targets.
	target string
	make   func(*stack.Node, *rand.Rand)
}

func lasting(dice *rand.Rand) { time.Sleep(time.Duration(2+dice.IntN(10)) * time.Second) }

// makeFaults makes each once, and about half of them beside another.
func (c *chaos) makeFaults(faults []chaosFault, dice *rand.Rand) {
	dice.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for turn := 0; len(faults) > 0 && !c.Failed(); turn++ {
		now := []chaosFault{faults[0]}
		faults = faults[1:]
		if i := slices.IndexFunc(faults, func(f chaosFault) bool { return f.target != now[0].target }); i >= 0 && turn%3 == 0 {
			now = append(now, faults[i])
			faults = slices.Delete(faults, i, i+1)
			c.count("two faults at once")
		}
		time.Sleep(time.Duration(dice.IntN(6000)) * time.Millisecond)
		var making sync.WaitGroup
		for _, f := range now {
			own := rand.New(rand.NewPCG(dice.Uint64(), 0))
			making.Go(func() { c.makeFault(f, own) })
		}
		making.Wait()
	}
}

func (c *chaos) makeFault(f chaosFault, dice *rand.Rand) {
	n := c.stack.Nodes[dice.IntN(len(c.stack.Nodes))]
	c.note("fault", f.name, n.Name, nil)
	f.make(n, dice)
	c.write("over: " + f.name)
}

// leaderFaults take away the leader of Nomad or of Vault.
func (c *chaos) leaderFaults(kind stack.Part, product string) []chaosFault {
	s := c.stack
	down := func(count int) func(*stack.Node, *rand.Rand) {
		return func(_ *stack.Node, dice *rand.Rand) {
			parts := s.Servers(c, kind)[:count]
			for _, part := range parts {
				s.Down(c, part)
			}
			lasting(dice)
			for _, part := range parts {
				s.Up(c, part)
			}
		}
	}
	return []chaosFault{
		{"kill " + product + "'s leader", product, down(1)},
		{"take " + product + "'s quorum", product, down(2)},
		// Its connections stay open and silent.
		{"freeze " + product + "'s leader", product, func(_ *stack.Node, dice *rand.Rand) {
			leader := s.Servers(c, kind)[0]
			thaw := s.Suspend(c, leader)
			time.Sleep(5 * time.Second) // an election takes up to that
			lasting(dice)
			if kind == stack.Vault { // A thawed Vault can stay active for good, though Raft has made it a follower.
				s.Kill(c, leader)
			}
			thaw()
		}},
	}
}

func (c *chaos) vaultFaults() []chaosFault {
	return append(c.leaderFaults(stack.Vault, "Vault"), chaosFault{"seal Vault's leader", "Vault", func(_ *stack.Node, dice *rand.Rand) {
		sealed := c.stack.SealLeader(c)
		lasting(dice)
		c.stack.Kill(c, sealed)
	}})
}

// failVaultOver makes Vault's faults alone, beside a sandbox that nobody else touches. That one must run every command, where it began.
func (c *chaos) failVaultOver(dice *rand.Rand) {
	bystander, err := c.api.Create(c.ctx(), model.CreateRequest{TimeoutSeconds: chaosTimeout, Lifecycle: model.LifecycleRequest{SnapshotEverySeconds: new(10)}}, "")
	c.check(err)
	c.wantNew(bystander.ID)
	ctx, stop := context.WithCancel(c.Context())
	var working sync.WaitGroup
	working.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
			_, err := c.api.Run(c.ctx(), bystander.ID, model.CommandRequest{Command: []string{"true"}}, io.Discard, io.Discard)
			if c.note("bystander", "command during Vault's faults", bystander.ID, err); err != nil {
				c.Errorf("a command failed during a fault of Vault: %v", err)
				return
			}
		}
	})
	defer working.Wait()
	defer stop()
	for _, f := range c.vaultFaults() {
		c.makeFault(f, dice)
	}
	stack.Eventually(c, "a snapshot after Vault's faults", func() error {
		_, err := c.api.Snapshot(c.ctx(), bystander.ID, model.SnapshotRequest{})
		return err
	})
	stop()
	working.Wait()
	if now := c.get(bystander.ID); now.State != model.StateRunning || now.AllocID != bystander.AllocID {
		c.Errorf("after Vault's faults the sandbox is %s in allocation %s; it began in %s", now.State, now.AllocID, bystander.AllocID)
	}
	c.check(c.api.Destroy(c.ctx(), bystander.ID))
}

// faults are all but Vault's.
func (c *chaos) faults() []chaosFault {
	s := c.stack
	return append(c.leaderFaults(stack.NomadServer, "Nomad"), []chaosFault{
		{"kill a replica", "API", func(_ *stack.Node, dice *rand.Rand) { s.Kill(c, []stack.Part{stack.API, stack.API2}[dice.IntN(2)]) }},
		{"stop the store", "store", func(_ *stack.Node, dice *rand.Rand) {
			s.Store.Stop(c)
			lasting(dice)
			s.Store.Start()
		}},
		{"kill a plugin", "node", func(n *stack.Node, _ *rand.Rand) { s.Kill(c, n.Plugin) }},
		{"kill a Nomad client", "node", func(n *stack.Node, _ *rand.Rand) { s.Kill(c, n.Client) }},
		{"partition a node", "node", func(n *stack.Node, dice *rand.Rand) {
			n.Partition(c)
			time.Sleep(time.Duration(5+dice.IntN(40)) * time.Second) // on either side of a recovery
			n.Heal(c)
		}},
		{"fill a node's disk", "node", func(n *stack.Node, dice *rand.Rand) {
			free := n.FillDisk(c)
			lasting(dice)
			free()
		}},
		{"cut a node's power", "node", func(n *stack.Node, dice *rand.Rand) {
			n.Die(c)
			lasting(dice)
			n.Revive(c)
		}},
		{"crash a guest", "node", func(_ *stack.Node, dice *rand.Rand) {
			c.withRunning(dice, func(ctx context.Context, victim model.Sandbox) error {
				_, err := c.api.StartBackground(ctx, victim.ID, model.CommandRequest{User: "root", Command: []string{"sh", "-c", "echo c >/proc/sysrq-trigger"}})
				return err
			})
		}},
		{"kill a node's VMMs", "node", func(n *stack.Node, _ *rand.Rand) {
			for _, pids := range n.VMs() {
				for _, pid := range pids {
					_ = syscall.Kill(pid, syscall.SIGKILL) // it may just have ended
				}
			}
		}},
		{"preempt a node's sandboxes", "node", func(_ *stack.Node, dice *rand.Rand) {
			c.withRunning(dice, func(_ context.Context, victim model.Sandbox) error {
				leave := s.Nodes[slices.IndexFunc(s.Nodes, func(n *stack.Node) bool { return n.ID == victim.NodeID })].Preempt(c)
				lasting(dice)
				leave()
				return nil
			})
		}},
	}...)
}

// withRunning aims a fault at one of the sandboxes that run, so that it does not miss.
func (c *chaos) withRunning(dice *rand.Rand, strike func(context.Context, model.Sandbox) error) {
	choice := dice.Int()
	var victim model.Sandbox
	stack.Eventually(c, "a sandbox to run", func() error {
		running, err := c.api.List(c.ctx(), model.ListSandboxesParams{State: model.StateRunning})
		if len(running) == 0 {
			return errors.Join(errors.New("none does"), err)
		}
		victim = running[choice%len(running)]
		return nil
	})
	c.write(fmt.Sprintf("the victim is %s: %v", victim.ID, strike(c.ctx(), victim)))
}
