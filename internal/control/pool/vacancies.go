package pool

import (
	"maps"
	"sync"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
)

// vacancy is a placed slot that no record names.
type vacancy struct {
	Kind
	nodeID      string
	createIndex uint64 // of its allocation
}

// vacanciesByPool has each pool's vacancies by the id of their allocation.
type vacanciesByPool map[cluster.JobID]map[string]vacancy

func (all vacanciesByPool) put(allocID string, v vacancy) {
	id := cluster.JobID{Tenant: v.Tenant, Name: v.PoolName}
	if all[id] == nil {
		all[id] = map[string]vacancy{}
	}
	all[id][allocID] = v
}

// vacancies follows the unclaimed slots of a large cluster between two full lists. It is safe for concurrent use.
type vacancies struct {
	mu    sync.Mutex
	pools vacanciesByPool // nil while the cluster is small
}

// of returns a copy of the vacancies of a kind's pool. It reports false if they are not followed.
func (vs *vacancies) of(k Kind) (_ map[string]vacancy, followed bool) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	return maps.Clone(vs.pools[cluster.JobID{Tenant: k.Tenant, Name: k.PoolName}]), vs.pools != nil
}

func (vs *vacancies) add(allocID string, v vacancy) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if vs.pools != nil {
		vs.pools.put(allocID, v)
	}
}

func (vs *vacancies) remove(pool cluster.JobID, allocID string) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	delete(vs.pools[pool], allocID)
}

// replace takes the vacancies of a full list, and keeps those that are newer than all allocations in that list.
func (vs *vacancies) replace(listed vacanciesByPool, newest uint64) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	for _, known := range vs.pools {
		for allocID, v := range known {
			if v.createIndex > newest {
				listed.put(allocID, v)
			}
		}
	}
	vs.pools = listed
}

func (vs *vacancies) stopFollowing() {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	vs.pools = nil
}

// Vacancies guesses from memory how many unclaimed slots of a kind each node has.
func (ps *Pools) Vacancies(k Kind) map[string]int {
	found, followed := ps.vacancies.of(k)
	if !followed {
		listed, _ := ps.listedVacancies()
		found = listed[cluster.JobID{Tenant: k.Tenant, Name: k.PoolName}]
	}
	counts := map[string]int{}
	for allocID, v := range found {
		if v.Kind == k && !ps.records.Tagged(allocID) {
			counts[v.nodeID]++
		}
	}
	return counts
}

// listedVacancies joins the last full lists. It also returns the creation index of the newest slot's allocation.
func (ps *Pools) listedVacancies() (_ vacanciesByPool, newest uint64) {
	listed, slots := vacanciesByPool{}, ps.Current.Cached().Slots
	for _, alloc := range ps.jobs.Allocs.Cached() {
		job := slots[cluster.JobID{Tenant: alloc.Namespace, Name: alloc.JobID}]
		if job == nil {
			continue
		}
		if newest = max(newest, alloc.CreateIndex); ps.vacant(alloc) {
			listed.put(alloc.ID, vacancy{KindOf(job), alloc.NodeID, alloc.CreateIndex})
		}
	}
	return listed, newest
}

func (ps *Pools) vacant(alloc *nomad.AllocationListStub) bool {
	return alloc.DesiredStatus == nomad.AllocDesiredStatusRun && !ps.records.Tagged(alloc.ID)
}
