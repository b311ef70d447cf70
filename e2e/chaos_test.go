package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// TestChaos makes each kind of fault once. YURT_TEST_CHAOS, such as 30m, goes on for that long,
// and YURT_TEST_SEED chooses other faults and calls. Their timing is never the same twice.
func TestChaos(t *testing.T) {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("YURT_TEST_SEED"), "1"), 10, 64)
	length, lengthErr := time.ParseDuration(cmp.Or(os.Getenv("YURT_TEST_CHAOS"), "0"))
	if err = errors.Join(err, lengthErr); err != nil {
		t.Fatal(err)
	}
	c := newChaos(t)
	ctx, stop := context.WithCancel(t.Context())
	var users []*chaosUser
	var working sync.WaitGroup
	defer working.Wait()
	defer stop()
	for i := range uint64(3) {
		u := &chaosUser{chaos: c, name: fmt.Sprint("user", i), dice: rand.New(rand.NewPCG(seed, i+1))}
		users = append(users, u)
		stack.Eventually(t, "a first sandbox, which may wait for its template to boot", u.create)
		working.Go(func() { u.work(ctx) })
	}

	dice, faults := rand.New(rand.NewPCG(seed, 0)), c.faults()
	for began, rounds := time.Now(), 0; (rounds == 0 || time.Since(began) < length) && !t.Failed(); rounds++ {
		names := slices.Sorted(maps.Keys(faults))
		dice.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		for _, name := range names {
			time.Sleep(time.Duration(dice.IntN(6000)) * time.Millisecond)
			n := c.stack.Nodes[dice.IntN(len(c.stack.Nodes))]
			c.note("fault", name, n.Name, nil)
			faults[name](n, dice)
			c.write("over: " + name)
		}
	}
	stop()
	working.Wait()

	for _, u := range users {
		u.finish()
	}
	c.countPauses()
	c.wantNothingLeft()
	t.Logf("seed %d, %s: %s", seed, time.Since(c.began).Round(time.Second), c.summary())
}

func (c *chaos) faults() map[string]func(*stack.Node, *rand.Rand) {
	s := c.stack
	lasting := func(dice *rand.Rand) { time.Sleep(time.Duration(2+dice.IntN(10)) * time.Second) }
	return map[string]func(*stack.Node, *rand.Rand){
		"kill a plugin":         func(n *stack.Node, _ *rand.Rand) { s.Kill(c, n.Plugin) },
		"kill a Nomad client":   func(n *stack.Node, _ *rand.Rand) { s.Kill(c, n.Client) },
		"kill the Nomad server": func(*stack.Node, *rand.Rand) { s.Kill(c, stack.NomadServer) },
		"kill a replica":        func(_ *stack.Node, dice *rand.Rand) { s.Kill(c, []stack.Part{stack.API, stack.API2}[dice.IntN(2)]) },
		"seal Vault": func(_ *stack.Node, dice *rand.Rand) {
			s.Seal(c)
			lasting(dice)
			s.Unseal(c)
		},
		"stop the store": func(_ *stack.Node, dice *rand.Rand) {
			s.Store.Stop(c)
			lasting(dice)
			s.Store.Start()
		},
		"partition a node": func(n *stack.Node, dice *rand.Rand) {
			n.Partition(c)
			time.Sleep(time.Duration(5+dice.IntN(40)) * time.Second) // on either side of a recovery
			n.Heal(c)
		},
		"fill a node's disk": func(n *stack.Node, dice *rand.Rand) {
			free := n.FillDisk(c)
			lasting(dice)
			free()
		},
		"cut a node's power": func(n *stack.Node, dice *rand.Rand) {
			n.Die(c)
			lasting(dice)
			n.Revive(c)
		},
		"crash a guest": func(_ *stack.Node, dice *rand.Rand) {
			c.withRunning(dice, func(ctx context.Context, victim model.Sandbox) error {
				_, err := c.api.StartBackground(ctx, victim.ID, model.CommandRequest{User: "root", Command: []string{"sh", "-c", "echo c >/proc/sysrq-trigger"}})
				return err
			})
		},
		"kill a node's VMMs": func(n *stack.Node, _ *rand.Rand) {
			for _, pids := range n.VMs() {
				for _, pid := range pids {
					_ = syscall.Kill(pid, syscall.SIGKILL) // it may just have ended
				}
			}
		},
		"preempt a node's sandboxes": func(_ *stack.Node, dice *rand.Rand) {
			c.withRunning(dice, func(_ context.Context, victim model.Sandbox) error {
				leave := s.Nodes[slices.IndexFunc(s.Nodes, func(n *stack.Node) bool { return n.ID == victim.NodeID })].Preempt(c)
				lasting(dice)
				leave()
				return nil
			})
		},
	}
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

// chaos is the cluster under test, and the history of all that was done to it.
type chaos struct {
	travelRig
	replicas []*client.Client
	witness  *chainWitness
	began    time.Time

	mu      sync.Mutex
	history []string
	tally   map[string]int
	given   map[string]bool // the ids of sandboxes and allocations that creates and forks returned
	vms     map[string]bool // all that the nodes were seen to have
}

func newChaos(t *testing.T) *chaos {
	c := &chaos{
		travelRig: newTravelRig(t, stack.Cluster(t)), witness: newChainWitness(t), began: time.Now(),
		tally: map[string]int{}, given: map[string]bool{}, vms: map[string]bool{},
	}
	for _, addr := range c.stack.Replicas {
		c.replicas = append(c.replicas, c.clientOf(addr, c.stack.Key))
	}
	c.stack.RunPool(t, "size=2", "recover_after=10s")
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the history:\n%s", strings.Join(c.history, "\n"))
		}
	})
	return c
}

func (c *chaos) write(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.history = append(c.history, time.Now().Format("15:04:05.000 ")+line)
}

func (c *chaos) note(who, what, target string, err error) {
	c.write(fmt.Sprintf("%s: %s %s: %v", who, what, target, cmp.Or(err, errors.New("ok"))))
	if err != nil {
		what += " (failed)"
	}
	c.count(what)
	for _, n := range c.stack.Nodes {
		dirs, _ := os.ReadDir(filepath.Join(n.Dir, "sandboxes"))
		c.mu.Lock()
		for _, dir := range dirs {
			c.vms[dir.Name()] = true
		}
		c.mu.Unlock()
	}
}

func (c *chaos) count(what string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tally[what]++
}

func (c *chaos) summary() string {
	var parts []string
	for _, what := range slices.Sorted(maps.Keys(c.tally)) {
		parts = append(parts, fmt.Sprintf("%s %d", what, c.tally[what]))
	}
	return fmt.Sprintf("%s; %d beats heard", strings.Join(parts, ", "), c.witness.heard())
}

// countPauses adds to the summary what the faults came to, and checks that only a kill ended any sandbox.
func (c *chaos) countPauses() {
	c.check(c.api.Events(c.ctx(), client.EventsRequest{After: client.OldestEvent}, func(e model.SandboxEvent) error {
		if e.Type == "paused" && c.given[e.Sandbox] {
			c.count("paused as " + e.ReasonCode)
		} else if e.Type == "ended" && c.given[e.Sandbox] && e.ReasonCode != "killed" {
			c.Errorf("sandbox %s ended as %s: %s", e.Sandbox, e.ReasonCode, e.Reason)
		}
		return nil
	}))
}

func (c *chaos) wantNew(ids ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		if c.given[id] {
			c.Errorf("%s was given to two callers", id)
		}
		c.given[id] = true
	}
}

func (c *chaos) wantNothingLeft() {
	if c.witness.heard() == 0 || c.tally["command"] == 0 {
		c.Errorf("the run did too little to show anything: %s", c.summary())
	}
	c.stack.RunPool(c)
	c.awaitNothingBut(0)
	// A plugin that was killed may have left a hold. Its hour is not waited for.
	for _, hold := range c.stack.Store.Keys(c, c.stack.Tenant+"/holds/") {
		c.count("holds left to expire")
		c.stack.Store.Backdate(hold, snapshot.HoldGrace)
	}
	stack.Eventually(c, "the nodes and the store to hold nothing of any sandbox", func() error {
		var left []string
		for _, n := range c.stack.Nodes {
			_ = c.stack.Nomad.Nodes().GC(n.ID, nil) // the client library fails to decode the empty reply
			dirs, _ := filepath.Glob(filepath.Join(n.Dir, "sandboxes", "i*"))
			left = append(left, dirs...)
		}
		for _, key := range c.stack.Store.Keys(c, c.stack.Tenant+"/") {
			for id := range c.given {
				if strings.Contains(key, "/snapshots/"+id) || strings.Contains(key, "/paused/"+id) || strings.Contains(key, "/holds/"+id) {
					left = append(left, key)
				}
			}
		}
		for vm := range c.vms {
			left = append(left, cgroupsOf(vm)...)
		}
		if len(left) > 0 {
			return fmt.Errorf("left are %q", left)
		}
		return nil
	})
}
