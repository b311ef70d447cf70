package sim

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

const (
	tenant   = "default"
	poolName = "pool"
	poolSize = 1
	// recoverAfter is the length of a lease, and heartbeatTTL how long Nomad takes to call a silent node down.
	recoverAfter = spec.MinInterval
	heartbeatTTL = 3 * time.Second
)

// fakeNomad has the parts of Nomad's API that the control plane calls, for one namespace. world.mu guards it.
type fakeNomad struct {
	w *world
	// index is Raft's. tables has the index of the last change to each table, and to each Variable.
	index  uint64
	tables map[string]uint64

	variables map[string]*nomad.Variable
	// lockUntil is when the one lock lapses, and lockHolder the replica that took it last.
	lockUntil  time.Time
	lockHolder string
	jobs       []*job
	allocs     []*alloc
	purges     map[string][]fields
}

func newFakeNomad(w *world) *fakeNomad {
	n := &fakeNomad{w: w, index: 1, tables: map[string]uint64{}, variables: map[string]*nomad.Variable{}, purges: map[string][]fields{}}
	n.register(&nomad.Job{
		ID: new(poolName), Namespace: new(tenant), Meta: map[string]string{pool.WarmMeta: strconv.Itoa(poolSize)},
		ParameterizedJob: &nomad.ParameterizedJobConfig{MetaRequired: []string{pool.PoolMeta, pool.RevisionMeta}},
		TaskGroups: []*nomad.TaskGroup{{Count: new(1), Tasks: []*nomad.Task{{
			Driver: cluster.DriverName, Config: map[string]any{"vcpus": 1, "disk_mb": 1},
			Resources: &nomad.Resources{CPU: new(100), MemoryMB: new(memoryMB)},
		}}}},
	}, false)
	return n
}

// touch is a write to some tables.
func (n *fakeNomad) touch(tables ...string) uint64 {
	n.index++
	for _, table := range tables {
		n.tables[table] = n.index
	}
	n.w.changed.Ring()
	return n.index
}

// nomadLine is one replica's way to Nomad.
type nomadLine struct{ *process }

type reply struct {
	status int
	body   []byte
	index  uint64
	next   string
}

func (l nomadLine) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body) // it is in memory
	}
	n, path, query := l.w.nomad, strings.TrimPrefix(r.URL.Path, "/v1/"), r.URL.Query()
	table, rest, _ := strings.Cut(path, "/")
	if after, _ := strconv.ParseUint(query.Get("index"), 10, 64); after > 0 {
		ctx, cancel := context.WithTimeout(r.Context(), nomadcall.BlockFor)
		defer cancel()
		_ = l.w.await(ctx, func() bool { return n.changedSince(after, table, cmp.Or(query.Get("prefix"), rest)) })
	}
	answer, err := get(r.Context(), l.process, toNomad, r.Method+" "+path+" "+query.Get("prefix")+query.Get("cas"), func() (reply, error) {
		status, value := n.serve(r.Method, path, query, body)
		if query.Has("lock-acquire") && status == http.StatusOK {
			n.lockHolder = l.name
		}
		var next string
		if allocs, paged := value.([]*alloc); paged && query.Has("per_page") {
			value, next = pageOf(allocs, query)
		}
		if list := reflect.ValueOf(value); list.Kind() == reflect.Slice {
			l.w.result.Counts[itemListed] += list.Len()
		}
		text, err := json.Marshal(value)
		return reply{status, text, n.indexOf(table), next}, err
	})
	if err != nil {
		return nil, err
	}
	header := http.Header{"X-Nomad-Index": {strconv.FormatUint(answer.index, 10)}, "X-Nomad-Lastcontact": {"0"}, "X-Nomad-Nexttoken": {answer.next}}
	return &http.Response{StatusCode: answer.status, Header: header, ContentLength: -1, Body: io.NopCloser(bytes.NewReader(answer.body))}, nil
}

func (n *fakeNomad) indexOf(table string) uint64 { return cmp.Or(n.tables[table], n.index) }

// changedSince wakes a query of Variables only for one in its folder.
func (n *fakeNomad) changedSince(index uint64, table, prefix string) bool {
	if table == "vars" || table == "var" {
		return n.tables[folderOf(prefix)] > index
	}
	return n.indexOf(table) > index
}

func folderOf(path string) string { return path[:strings.LastIndexByte(path, '/')+1] }

type fields = map[string]any

func (n *fakeNomad) serve(method, path string, query url.Values, body []byte) (status int, _ any) {
	switch table, rest, _ := strings.Cut(path, "/"); table {
	case "vars":
		return http.StatusOK, n.listVariables(query.Get("prefix"))
	case "var":
		return n.serveVariable(method, rest, query, body)
	case "jobs", "job":
		return n.serveJobs(method, rest, query, body)
	case "allocations":
		return http.StatusOK, n.listAllocs(func(a *alloc) bool { return !a.over() || !query.Has("filter") })
	case "allocation":
		if found := n.listAllocs(func(a *alloc) bool { return a.ID == rest }); len(found) > 0 {
			return http.StatusOK, found[0]
		}
		return http.StatusNotFound, nil
	case "evaluation":
		return http.StatusOK, n.evaluation(rest)
	case "nodes":
		stubs := slices.Clone(n.w.crowd.stubs)
		for _, m := range n.w.machines {
			stubs = append(stubs, m.stub)
		}
		return http.StatusOK, stubs
	case "node":
		return http.StatusOK, fields{"ID": rest, "HTTPAddr": "192.0.2.1:4646"}
	case "agent":
		return http.StatusOK, fields{"Members": []fields{{"Addr": "192.0.2.2"}}}
	}
	n.w.broken("the fake Nomad has no %s %s", method, path)
	return http.StatusNotImplemented, nil
}

func (n *fakeNomad) listVariables(prefix string) []fields {
	var paths []string
	for path := range n.variables {
		if strings.HasPrefix(path, prefix) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	listed := []fields{}
	for _, path := range paths {
		listed = append(listed, fields{"Namespace": tenant, "Path": path, "ModifyIndex": n.variables[path].ModifyIndex})
	}
	return listed
}

func (n *fakeNomad) serveVariable(method, path string, query url.Values, body []byte) (status int, _ any) {
	stored, exists := n.variables[path]
	if !exists {
		stored = &nomad.Variable{}
	}
	if stored.Lock != nil && time.Now().After(n.lockUntil) {
		stored.Lock, stored.ModifyIndex = nil, n.touch("vars")
	}
	var given nomad.Variable
	_ = json.Unmarshal(body, &given) // only a write has one
	mine := stored.Lock != nil && given.Lock != nil && stored.Lock.ID == given.Lock.ID
	switch {
	case method == http.MethodGet && !exists:
		return http.StatusNotFound, nil
	case method == http.MethodGet:
		return http.StatusOK, stored
	case query.Has("cas") && (exists || method == http.MethodPut) && query.Get("cas") != strconv.FormatUint(stored.ModifyIndex, 10),
		query.Has("lock-acquire") && stored.Lock != nil,
		(query.Has("lock-renew") || query.Has("lock-release")) && !mine:
		return http.StatusConflict, stored
	case method == http.MethodDelete:
		delete(n.variables, path)
		n.touch("vars", folderOf(path))
		return http.StatusNoContent, nil
	case query.Has("lock-renew"):
		n.lockUntil = time.Now().Add(nomadvar.LockTTL)
		return http.StatusOK, stored
	case query.Has("lock-acquire"):
		given.Lock.ID, n.lockUntil = fmt.Sprint("lock", n.index), time.Now().Add(nomadvar.LockTTL)
	default:
		given.Lock = nil
	}
	given.Namespace, given.ModifyIndex = tenant, n.touch("vars", folderOf(path))
	n.variables[path] = &given
	if n.w.out != nil {
		fmt.Fprintln(n.w.out, "\t", given.Items[nomadvar.ValueItem])
	}
	return http.StatusOK, given
}

// taskLine is a task's way to Nomad, by which its node renews a lease.
type taskLine struct{ *process }

func (l taskLine) read(ctx context.Context, path string) (*nomad.Variable, error) {
	v, err := get(ctx, l.process, toNomad, "read "+path, func() (*nomad.Variable, error) { return l.w.nomad.variables[path], nil })
	if err != nil {
		return nil, fault.Wrap(err, fault.Unavailable, "the node cannot read from Nomad")
	}
	return v, nil
}

func (l taskLine) Raised(ctx context.Context) (bool, error) {
	v, err := l.read(ctx, fence.Prefix+l.machine.name)
	return v != nil, err
}

func (l taskLine) Verdict(ctx context.Context, id string, generation int) (lifecycle.Verdict, error) {
	v, err := l.read(ctx, fence.RecordsPrefix+id)
	if err != nil {
		return lifecycle.Undecided, err
	}
	return fence.Judge(id, cmp.Or(v, &nomad.Variable{}).Items, generation)
}
