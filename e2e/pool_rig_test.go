package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/install"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// poolRig is a private stack as the tests of pools see it: through the API, and behind its back
// through Nomad and the node.
type poolRig struct {
	testing.TB
	stack *stack.Stack
	api   *client.Client
	node  nodeapi.Node
}

func newPoolRig(t testing.TB, options stack.Options) poolRig {
	return poolRigOn(t, stack.Start(t, options))
}

func poolRigOn(t testing.TB, s *stack.Stack) poolRig {
	r := poolRig{TB: t, stack: s}
	r.api = r.clientOf(r.stack.Addr, r.stack.Key)
	link, err := nodeapi.NewLink(r.linkFiles())
	r.check(err)
	t.Cleanup(link.Close)
	nodes, _, err := r.stack.Nomad.Nodes().List(nil)
	r.check(err)
	r.node = link.Node(nodes[0].Drivers["yurt"].Attributes["driver.yurt.endpoint"])
	return r
}

func (r poolRig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r poolRig) linkFiles() nodeapi.TLSFiles {
	dir := filepath.Join(r.stack.DataDir, "tls")
	return nodeapi.TLSFiles{CA: filepath.Join(dir, "ca.pem"), Cert: filepath.Join(dir, "api.pem"), Key: filepath.Join(dir, "api-key.pem")}
}

func (r poolRig) clientOf(addr, key string) *client.Client {
	c, err := client.New(addr, key)
	r.check(err)
	return c
}

// ctx bounds one call.
func (r poolRig) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), stack.Patience)
	r.Cleanup(cancel)
	return ctx
}

// runPool runs jobs/pool.nomad.hcl as an operator does. Its slots are the smallest unless variables say otherwise.
func (r poolRig) runPool(variables ...string) {
	r.Helper()
	args := []string{"job", "run"}
	for _, variable := range append([]string{"template=slim", "memory=192"}, variables...) {
		args = append(args, "-var", variable)
	}
	r.stack.Must(r, "nomad", append(args, stack.RepoPath("jobs", "pool.nomad.hcl"))...)
}

// replica starts a second API until the test ends, and returns its address.
func (r poolRig) replica() string {
	r.Helper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	r.check(err)
	r.check(free.Close())
	files := r.linkFiles()
	cmd := r.stack.Command(r, "yurt", "api", "--listen", free.Addr().String(), "--link-ca", files.CA, "--link-cert", files.Cert, "--link-key", files.Key,
		"--store", filepath.Join(r.stack.DataDir, "store"))
	cmd.Env = append(cmd.Env, "NOMAD_NAMESPACE="+install.DefaultNamespace) // where the keeper's lock is
	var log strings.Builder
	cmd.Stderr, cmd.Cancel = &log, func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	r.check(cmd.Start())
	r.Cleanup(func() {
		if _ = cmd.Wait(); r.Failed() || !cmd.ProcessState.Success() {
			r.Errorf("the second replica ended with %s, and logged:\n%s", cmd.ProcessState, &log)
		}
	})
	addr := "http://" + free.Addr().String()
	stack.Eventually(r, "the second replica to be healthy", func() error {
		reply, err := http.Get(addr + "/healthz")
		if err != nil {
			return err
		}
		if reply.Body.Close(); reply.StatusCode != http.StatusOK {
			return fmt.Errorf("it answers %s", reply.Status)
		}
		return nil
	})
	return addr
}

func (r poolRig) create(request model.CreateRequest) model.Sandbox {
	r.Helper()
	if request.TimeoutSeconds == 0 {
		request.TimeoutSeconds = 1800
	}
	sandbox, err := r.api.Create(r.ctx(), request, "")
	r.check(err)
	return sandbox
}

// race makes count calls at once, and returns the ids that they gave and their errors.
func (r poolRig) race(count int, call func(i int) (model.Sandbox, error)) (ids []string, errs []error) {
	var mu sync.Mutex
	var racers sync.WaitGroup
	for i := range count {
		racers.Go(func() {
			sandbox, err := call(i)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				errs = append(errs, err)
			} else {
				ids = append(ids, sandbox.ID)
			}
		})
	}
	racers.Wait()
	slices.Sort(ids)
	return ids, errs
}

func (r poolRig) output(id string, argv ...string) string {
	r.Helper()
	var out strings.Builder
	exit, err := r.api.Run(r.ctx(), id, model.CommandRequest{Command: argv}, &out, os.Stderr)
	if r.check(err); exit.Code != 0 {
		r.Fatalf("%q ended with %+v", argv, exit)
	}
	return strings.TrimSpace(out.String())
}

func (r poolRig) wantError(err error, code, text string) {
	r.Helper()
	if client.Code(err) != code || !strings.Contains(err.Error(), text) {
		r.Errorf("got the error %v (%s), want %s with %q", err, client.Code(err), code, text)
	}
}

func (r poolRig) listed(api *client.Client) (ids []string) {
	r.Helper()
	sandboxes, err := api.List(r.ctx(), model.ListSandboxesParams{Limit: 3})
	r.check(err)
	for _, sandbox := range sandboxes {
		ids = append(ids, sandbox.ID)
	}
	slices.Sort(ids)
	return ids
}

// slotJobs returns the jobs that were made from pools, but for those that have completed, which Nomad collects.
func (r poolRig) slotJobs() []*nomad.JobListStub {
	jobs, _, err := r.stack.Nomad.Jobs().List(nil)
	r.check(err)
	return slices.DeleteFunc(jobs, func(job *nomad.JobListStub) bool { return !strings.Contains(job.ID, "/") || cluster.Completed(job) })
}

// awaitWarm waits until the node's unclaimed slots are just count warm ones of a template, and returns their ids.
func (r poolRig) awaitWarm(count int, template string) (ids []string) {
	r.Helper()
	stack.Eventually(r, fmt.Sprintf("%d warm slots of %s", count, template), func() error {
		all, err := r.node.List(r.ctx())
		ids = nil
		for _, s := range all {
			if s.State == nodeapi.Warm && s.Template == template {
				ids = append(ids, s.ID)
			} else if s.State != nodeapi.Running {
				return fmt.Errorf("a slot of %s is %s", s.Template, s.State)
			}
		}
		if err == nil && len(ids) != count {
			return fmt.Errorf("there are %d", len(ids))
		}
		return err
	})
	return ids
}

// awaitNothingBut waits until Nomad holds that many slot jobs, and nothing of any sandbox.
func (r poolRig) awaitNothingBut(slots int) {
	r.Helper()
	stack.Eventually(r, "the keeper to clean up", func() error {
		variables, _, err := r.stack.Nomad.Variables().List(nil)
		for _, v := range variables {
			lasting := func(prefix string) bool { return strings.HasPrefix(v.Path, "yurt/"+prefix) }
			if !slices.ContainsFunc([]string{"keys/", "journal/", "ledger/", "events/", "templates/", "snapshot-names/", "spent-tickets/"}, lasting) {
				return fmt.Errorf("the variable %s is left", v.Path)
			}
		}
		if jobs := r.slotJobs(); len(jobs) != slots {
			return fmt.Errorf("there are %d jobs, not %d", len(jobs), slots)
		}
		return err
	})
}

func (r poolRig) destroyAll() {
	r.Helper()
	for _, id := range r.listed(r.api) {
		r.check(r.api.Destroy(r.ctx(), id))
	}
}
