package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

var errDown = errors.New("down")

// world is a real Nomad and a real store, with two fake nodes that have warm slots without end.
type world struct {
	*tenancy
	store *breakable
	repo  *snapshot.Repository
	keys  *snapshot.Keyring
	pool  *pool.Pool

	mu        sync.Mutex
	vms       []cluster.VM
	states    map[string]string // what each snapshot holds, and under its id each running sandbox
	claims    []nodeapi.Claim
	reports   map[string]snapshot.Report // by sandbox
	cancelled map[string]int             // by node and sandbox
	cutOff    string                     // the node that is down
	full      string                     // the node that has no slot
	// refuse may fail a claim before it starts a VM, and loseReply one that has.
	refuse    func(nodeapi.Origin) error
	loseReply bool
}

func newWorld(t *testing.T) *world {
	w := &world{tenancy: newTenancy(t), states: map[string]string{}, cancelled: map[string]int{}, reports: map[string]snapshot.Report{}}
	w.store = &breakable{Bucket: must(bucket.Open(t.Context(), t.TempDir()))(t)}
	w.repo = snapshot.New(w.store.Bucket).Repository(w.name)
	w.keys = w.repo.NewKeyring()
	check(t, w.keys.Check(t.Context(), plainKey{}))
	check(t, tagindex.New(server.root, w.name).AdoptOnce(t.Context(), snapshot.New(w.store), slog.Default()))
	w.register(w.parsePool("size = 0"))
	w.pool = must(w.choose(claim.Order{}))(t)
	return w
}

// breakable is the API's way to the store.
type breakable struct {
	bucket.Bucket
	down atomic.Bool
}

func (b *breakable) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if b.down.Load() {
		return nil, errDown
	}
	return b.Bucket.Get(ctx, key)
}

// A mishap befalls one of a replica's writes to a record.
type mishap struct {
	write int  // counted from 1
	lands bool // Nomad takes it, and the reply is lost
	fatal bool // the replica dies: none of its later calls reaches Nomad or a node
}

// wire is a replica's way to Nomad.
type wire struct {
	next http.RoundTripper // if not the default
	mishap
	writes atomic.Int32
	// before runs ahead of each write to a record.
	before func(write int)
	// stopJob stands for the Nomad client, which the test's Nomad lacks.
	stopJob func(id string)
}

func (w *wire) struck() bool { return w.write > 0 && int(w.writes.Load()) >= w.write }

func (w *wire) RoundTrip(r *http.Request) (*http.Response, error) {
	if w.fatal && w.struck() {
		return nil, errDown
	}
	if job, isJob := strings.CutPrefix(r.URL.Path, "/v1/job/"); isJob && r.Method == http.MethodDelete {
		w.stopJob(job)
	}
	if r.Method != http.MethodPut || !strings.Contains(r.URL.Path, records.Prefix) {
		return cmp.Or(w.next, http.DefaultTransport).RoundTrip(r)
	}
	write := int(w.writes.Add(1))
	if w.before != nil {
		w.before(write)
	}
	if write != w.write {
		return cmp.Or(w.next, http.DefaultTransport).RoundTrip(r)
	}
	if w.lands {
		if reply, err := cmp.Or(w.next, http.DefaultTransport).RoundTrip(r); err == nil {
			_ = reply.Body.Close()
		}
	}
	return nil, errDown
}

func (w *world) replica() *Plane { return w.replicaOn(&wire{}) }

func (w *world) replicaOn(line *wire) *Plane {
	client := must(nomad.NewClient(&nomad.Config{Address: server.address, SecretID: w.token, HttpClient: &http.Client{Transport: line}}))(w)
	c := New(Config{
		Nomad: client, Dial: func(endpoint string) nodeapi.Node { return &worldNode{world: w, id: endpoint, line: line} },
		Store: snapshot.New(w.store), Index: tagindex.New(client, w.name), Log: slog.New(slog.DiscardHandler),
	})
	c.Nodes.Hosts.Fetch = func(*nomad.QueryOptions, map[string]cluster.Host) (map[string]cluster.Host, uint64, error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		return map[string]cluster.Host{"n1": {Endpoint: "n1", Up: w.cutOff != "n1"}, "n2": {Endpoint: "n2", Up: w.cutOff != "n2"}}, 1, nil
	}
	jobs := pool.Set{Pools: map[cluster.JobID]*pool.Pool{{Tenant: w.name, Name: w.pool.PoolName}: w.pool}, Slots: map[cluster.JobID]*nomad.JobListStub{}}
	allocs := cluster.Allocs{}
	for _, id := range []string{"n1", "n2"} {
		jobs.Slots[cluster.JobID{Tenant: w.name, Name: id}] = &nomad.JobListStub{Namespace: w.name, Meta: map[string]string{pool.PoolMeta: w.pool.PoolName, pool.RevisionMeta: w.pool.Revision}}
		allocs[id] = &nomad.AllocationListStub{ID: id, Namespace: w.name, JobID: id, NodeID: id, DesiredStatus: nomad.AllocDesiredStatusRun}
	}
	c.Pools.Current.Fetch = func(*nomad.QueryOptions, pool.Set) (pool.Set, uint64, error) { return jobs, 1, nil }
	c.Jobs.Allocs.Fetch = func(*nomad.QueryOptions, cluster.Allocs) (cluster.Allocs, uint64, error) { return allocs, 1, nil }
	line.stopJob = w.stopJob
	c.Pools.Current.Value, c.Jobs.Allocs.Value = jobs, allocs
	must(c.Nodes.Hosts.Fresh(w.Context()))(w)
	return c
}

// survivor is a replica that does not wait long for a dead one.
func (w *world) survivor() *Plane {
	c := w.replica()
	c.Pauser.Lease = 50 * time.Millisecond
	return c
}

// create returns a running sandbox that holds state.
func (w *world) create(state string) lifecycle.Record {
	c := w.replica()
	claimed := must(c.Claimer.Claim(w.Context(), claim.Order{Grant: quota.Unlimited(), Tenant: w.name, Options: spec.Options{Timeout: time.Hour}}))(w)
	r := tracker.NewRecord(claimed.Sandbox, claimed.NodeID)
	r.Timeout = time.Hour
	check(w, c.Tracker.Insert(w.Context(), r))
	w.set(r.ID, state)
	return r
}

func (w *world) set(id, state string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.states[id] = state
}

// pauseUnasked does what a node does at a timeout.
func (w *world) pauseUnasked(id string) lifecycle.Pause {
	n := &worldNode{world: w, id: w.copies(id)[0].NodeID, line: &wire{}}
	return must(n.Pause(w.Context(), nodeapi.PauseRequest{ID: id}))(w)
}

// end removes a VM, and leaves its node's report. The caller holds mu, or is alone.
func (w *world) end(i int, why lifecycle.Reason) {
	w.reports[w.vms[i].ID] = snapshot.Report{Generation: w.vms[i].Generation, Time: time.Now(), Code: why, Reason: "of " + string(why)}
	w.vms = slices.Delete(w.vms, i, i+1)
}

func (w *world) stopJob(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.vms = slices.DeleteFunc(w.vms, func(h cluster.VM) bool { return h.JobID == id })
}

func (w *world) copies(id string) []cluster.VM {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.vms), func(h cluster.VM) bool { return h.ID != id })
}

// wantRunning checks that one VM runs, that the record names it, and that it holds one of states.
func (w *world) wantRunning(id string, states ...string) {
	w.Helper()
	r, copies := must(w.replica().Records.Reload(w.Context(), w.name, id))(w), w.copies(id)
	if len(copies) != 1 || r.State() != lifecycle.Running || r.Starting() ||
		r.AllocID != copies[0].AllocID || r.NodeID != copies[0].NodeID || r.Generation != copies[0].Generation {
		w.Fatalf("the VMs are %+v, and the record is %s", copies, encode(r))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(states, w.states[id]) {
		w.Fatalf("the sandbox holds %q, want one of %q", w.states[id], states)
	}
}
