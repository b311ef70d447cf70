package sim

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control"
	"github.com/yurt-sandbox/yurt/internal/control/idempotency"
	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// checkNothingIsLeft is the third invariant. The users have killed their sandboxes.
func (w *world) checkNothingIsLeft(users []*user) {
	janitor := &user{crew: &crew{w: w}, name: "janitor", dice: w.dice("janitor")}
	known := map[string]bool{}
	for _, u := range users {
		known[u.id] = true
	}
	for until := time.Now().Add(patience); ; time.Sleep(2 * time.Second) {
		time.Sleep(upTo(janitor.dice, maxLatency)) // so that it looks at no instant at which a node sweeps
		left := w.leftovers()
		if len(left) == 0 {
			break
		} else if time.Now().After(until) {
			w.fail("left behind: %s", strings.Join(left, ", "))
			return
		}
		// A create or a fork whose answer was lost has made a sandbox that its user would find in the list.
		for _, id := range w.recorded() {
			if !known[id] {
				_ = janitor.request(janitor.dice, "kill", func(ctx context.Context, p *control.Plane) error { return p.Sandboxes.Destroy(ctx, caller, id) })
			}
		}
	}
	w.checkStore(users, known)
}

func (w *world) recorded() (ids []string) {
	defer w.lock()()
	for _, v := range w.nomad.listVariables(fence.RecordsPrefix) {
		ids = append(ids, strings.TrimPrefix(v["Path"].(string), fence.RecordsPrefix))
	}
	return ids
}

// leftovers names all that the cluster has beyond a pool with its warm slots.
func (w *world) leftovers() (left []string) {
	var slots []string
	for _, m := range w.machines {
		unlock := w.lock()
		p, vms := m.plugin, slices.Sorted(maps.Keys(m.vms))
		open := p != nil && p.node != nil
		if unlock(); !open {
			return []string{"a plugin that does not open"}
		}
		listed, _ := p.node.List(p.life) // it cannot fail
		for _, s := range listed {
			if s.State == nodeapi.Warm {
				slots = append(slots, s.ID, s.JobID, s.AllocID)
			}
		}
		dirs, err := os.ReadDir(sandbox.Root(p.dataDir))
		w.must(err)
		for _, dir := range dirs {
			left = append(left, "directory "+dir.Name())
		}
		for _, id := range vms {
			left = append(left, "VM "+id)
		}
	}
	defer w.lock()()
	for _, j := range w.nomad.jobs[1:] {
		if j.JobSummary == nil { // Nomad collects the others
			left = append(left, "job "+j.ID)
		}
	}
	for _, a := range w.nomad.listAllocs(func(a *alloc) bool { return !a.over() }) {
		left = append(left, "allocation "+a.ID)
	}
	for _, prefix := range []string{fence.RecordsPrefix, fence.Prefix, idempotency.Prefix} {
		for _, v := range w.nomad.listVariables(prefix) {
			left = append(left, fmt.Sprint("Variable ", v["Path"]))
		}
	}
	left = slices.DeleteFunc(left, func(thing string) bool { return slices.Contains(slots, strings.Fields(thing)[1]) })
	if count := len(slots) / 3; count != poolSize {
		left = append(left, fmt.Sprint(count, " warm slots"))
	}
	return left
}

// checkStore collects as the leader will once every hold and retention has run out. Only these may stay: the template, the
// snapshots that were to be kept, and those of a sandbox whose record was never written, which wait for an operator.
func (w *world) checkStore(users []*user, known map[string]bool) {
	ctx := context.Background()
	repo := snapshot.New(fakeBucket{w.newProcess("check", nil)}).Repository(tenant)
	_, err := repo.Collect(ctx, time.Now().Add(lifecycle.DefaultRetention+time.Hour), func(string) bool { return false })
	w.must(err)
	left, err := repo.Snapshots.List(ctx, "")
	w.must(err)
	for _, info := range left {
		if known[info.Sandbox] && !info.Kept {
			w.fail("left behind: snapshot %s, of kind %s", info.ID, info.Kind)
		}
	}
	for _, u := range users {
		for _, s := range u.snapshots {
			if !s.kept {
				continue
			}
			lineage := repo.NewKeyring().Lineage(fakeKey{fakeVault: fakeVault{from: w.newProcess("check", nil)}}, snapshot.OpenCache(filepath.Join(w.dir, "cache"), 1<<30), u.id, "check")
			if err := lineage.LoadVerified(ctx, s.id); err != nil {
				w.fail("kept snapshot %s is lost: %v", s.id, err)
			}
		}
	}
}
