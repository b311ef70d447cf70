package stack

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/dev"
)

// HeartbeatGrace is how long the cluster's Nomad waits for a node that has missed a heartbeat, which is due every 2 to 4 s.
const HeartbeatGrace = 6 * time.Second

// MaxKillTimeout is Nomad's default, after which it no longer waits for a task that it has stopped.
const MaxKillTimeout = 30 * time.Second

var cluster struct {
	turn  sync.Mutex // held by the test that has the cluster
	stack *Stack
	pool  *nomad.Job // as it was at first
}

// ClusterOptions give three isolated nodes, two replicas of the API and an S3 store. The pool has the template slim, and keeps no slot warm.
func ClusterOptions() Options {
	return Options{
		Nodes: 3, APIs: 2, Isolated: true, S3: true, DiskMiB: 8192, Template: "slim", Args: []string{"--heartbeat-grace", HeartbeatGrace.String()},
	}
}

// Cluster returns the stack of ClusterOptions that tests have in common. They have it one at a time,
// and may break it: afterwards it is healed, and emptied of sandboxes and jobs.
func Cluster(t testing.TB) *Stack {
	t.Helper()
	internet := Net(t)
	cluster.turn.Lock()
	t.Cleanup(cluster.turn.Unlock)
	if cluster.stack == nil {
		s, err := start(internet, ClusterOptions())
		if err != nil {
			t.Fatalf("starting the cluster: %v", err)
		}
		cluster.stack = s
		cluster.pool, _, err = s.Nomad.Jobs().Info(dev.PoolJob, nil)
		must(t, err)
	}
	s := cluster.stack
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the logs of the cluster end with:\n%s", s.logTails())
		}
		// The next test gets a fresh cluster, unless this one is sure to be sound.
		sound := false
		defer func() {
			if !sound {
				if err := stopCluster(); err != nil {
					t.Error(err)
				}
			}
		}()
		if !t.Failed() {
			resetCluster(t)
			sound = true
		}
	})
	return s
}

func stopCluster() error {
	s := cluster.stack
	if cluster.stack = nil; s == nil {
		return nil
	}
	defer s.dismantle()
	return s.dev.stop(syscall.SIGINT)
}

// resetCluster undoes what a test did through Nomad and the API. The faults that the harness makes mend themselves before.
func resetCluster(t testing.TB) {
	t.Helper()
	s := cluster.stack
	for _, node := range s.Nodes {
		Eventually(t, node.Name+" to be ready", node.answers)
		_, err := s.Nomad.Nodes().UpdateDrain(node.ID, nil, true, nil)
		must(t, err)
		_, err = s.Nomad.Nodes().ToggleEligibility(node.ID, true, nil)
		must(t, err)
	}
	_, _, err := s.Nomad.Jobs().Register(cluster.pool, nil)
	must(t, err)
	api := s.Client(t)
	Eventually(t, "the cluster to be empty", func() error {
		err := errors.Join(destroyAll(api, model.ListSandboxesParams{}, Patience), purgeJobs(s.Nomad, s.Tenant))
		for _, node := range s.Nodes {
			if vms := node.VMs(); len(vms) > 0 {
				err = errors.Join(err, fmt.Errorf("%s still runs %d VMs", node.Name, len(vms)))
			}
		}
		return err
	})
}

// destroyAll fails only if it cannot list. A sandbox that is not destroyed ends with its job, or is paused with its stack.
func destroyAll(api *client.Client, which model.ListSandboxesParams, within time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), within)
	defer cancel()
	sandboxes, err := api.List(ctx, which)
	for _, sandbox := range sandboxes {
		_ = api.Destroy(ctx, sandbox.ID)
	}
	return err
}

// purgeJobs leaves the stock pool, and the jobs that serve the nodes.
func purgeJobs(api *nomad.Client, tenant string) error {
	jobs, _, err := api.Jobs().List(&nomad.QueryOptions{Namespace: nomad.AllNamespacesNamespace})
	for _, job := range jobs {
		if job.Type != nomad.JobTypeSystem && (job.ID != dev.PoolJob || job.Namespace != tenant) {
			_, _, purgeErr := api.Jobs().Deregister(job.ID, true, &nomad.WriteOptions{Namespace: job.Namespace})
			err = errors.Join(err, purgeErr)
		}
	}
	return err
}

// Client calls the API at s.Addr with the tenant's key.
func (s *Stack) Client(t testing.TB) *client.Client {
	t.Helper()
	api, err := client.New(s.Addr, s.Key)
	must(t, err)
	return api
}

// Via returns the same stack and tenant, served by another replica of the API. 0 is the usual one.
func (s *Stack) Via(t testing.TB, replica int) *Stack {
	t.Helper()
	view := s.view()
	for name, value := range view.Vars {
		if value == s.Addr {
			view.Vars[name] = s.Replicas[replica]
		}
	}
	must(t, view.connect())
	return view
}

// RunPool runs jobs/pool.nomad.hcl with variables such as "size=1". Unless they say
// otherwise it replaces the stock pool, and keeps none of the smallest slots warm.
func (s *Stack) RunPool(t testing.TB, variables ...string) {
	t.Helper()
	args := []string{"job", "run"}
	for _, variable := range append([]string{"template=slim", "memory=192", "size=0"}, variables...) {
		args = append(args, "-var", variable)
	}
	s.Must(t, "nomad", append(args, RepoPath("jobs", "pool.nomad.hcl"))...)
}

// furnish makes what a stack needs around it, before its first start.
func (s *Stack) furnish(internet *Internet, options Options) (err error) {
	s.Replicas = make([]string, max(options.APIs, 1))
	for i := range max(options.Nodes, 1) {
		node := newNode(s, i)
		s.Nodes = append(s.Nodes, node)
		if options.DiskMiB > 0 {
			if err := node.mountDisk(options.DiskMiB); err != nil {
				return err
			}
		}
		if !options.Isolated {
			continue
		}
		if node.site, err = newSite(internet); err != nil {
			return fmt.Errorf("making the network of %s: %w", node.Name, err)
		}
		s.dev.args = append(s.dev.args, "--node-netns", node.site.addr.String()+"="+node.site.path())
	}
	if options.StoreOnDisk {
		s.dev.args = append(s.dev.args, "--store", filepath.Join(s.Nodes[0].Dir, "store"))
	}
	if !options.S3 {
		return nil
	}
	if s.Store, err = newStore(); err != nil {
		return err
	}
	s.dev.args = append(s.dev.args, "--store", s.Store.URL)
	for name, value := range storeVars {
		s.dev.env = append(s.dev.env, name+"="+value)
	}
	return nil
}

func (s *Stack) dismantle() {
	if s.Store != nil {
		s.Store.close()
	}
	for _, node := range s.Nodes {
		if node.ownDisk {
			_ = unix.Unmount(node.Dir, unix.MNT_DETACH) // or it goes with the tests' mount namespace
		}
		if node.site != nil {
			_ = node.site.namespace.Close()
		}
	}
}

// findParts learns the ids of the nodes, and the addresses of the replicas.
func (s *Stack) findParts() error {
	state, err := dev.LoadState(s.DataDir)
	if err != nil {
		return err
	}
	s.Replicas[0], s.servers = s.Addr, state.Ports.Servers
	for i := range s.Replicas[1:] {
		s.Replicas[i+1] = fmt.Sprintf("http://127.0.0.1:%d", state.Ports.MoreAPIs[i].API)
	}
	if s.Store != nil {
		maps.Copy(s.Vars, storeVars)
	}
	known, _, err := s.Nomad.Nodes().List(nil)
	if err != nil {
		return err
	}
	for _, node := range s.Nodes {
		i := slices.IndexFunc(known, func(n *nomad.NodeListStub) bool { return n.Name == node.Name })
		if i < 0 {
			return fmt.Errorf("Nomad does not know %s", node.Name)
		}
		node.ID = known[i].ID
	}
	return nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
