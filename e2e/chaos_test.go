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
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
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

	dice := rand.New(rand.NewPCG(seed, 0))
	c.failVaultOver(dice)
	faults := c.faults() // failVaultOver has made Vault's once, so a single round can do without them
	for began := time.Now(); !t.Failed(); faults = append(c.faults(), c.vaultFaults()...) {
		if c.makeFaults(faults, dice); time.Since(began) >= length {
			break
		}
	}
	stop()
	working.Wait()

	for _, u := range users {
		u.finish()
	}
	if c.witness.heard() == 0 || c.tally["command"] == 0 {
		t.Errorf("the run did too little to show anything: %s", c.summary())
	}
	c.countPauses()
	c.wantNothingLeft()
	t.Logf("seed %d, %s: %s", seed, time.Since(c.began).Round(time.Second), c.summary())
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
	options := stack.ClusterOptions()
	options.HA = true
	c := &chaos{
		travelRig: newTravelRig(t, stack.Start(t, options)), witness: newChainWitness(t), began: time.Now(),
		tally: map[string]int{}, given: map[string]bool{}, vms: map[string]bool{},
	}
	for _, addr := range c.stack.Replicas {
		c.replicas = append(c.replicas, c.clientOf(addr, c.stack.Key))
	}
	c.stack.RunPool(t, "size=2", "recover_after=10s")
	t.Cleanup(func() {
		if t.Failed() || testing.Verbose() {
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

// countPauses adds to the summary what the faults came to, and checks that only a kill ended any sandbox, and that no fault of Vault paused one.
func (c *chaos) countPauses() {
	c.check(c.api.Events(c.ctx(), client.EventsRequest{After: client.OldestEvent}, func(e model.SandboxEvent) error {
		if e.Type == "paused" && c.given[e.Sandbox] {
			c.count("paused as " + e.ReasonCode)
			if e.ReasonCode == "key_revoked" {
				c.Errorf("sandbox %s was paused for a revocation, and no key was revoked", e.Sandbox)
			}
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
