package pool

import (
	"context"
	"net/http"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Nomad cannot list the jobs or allocations that changed since an index. A small cluster's are listed in full at each change.
// A large cluster's are listed by the clock, and in between only the newest allocations are read, which are the new slots.
const (
	fewSlots    = 2000
	relistEvery = 15 * time.Second
	// A read of the newest allocations doubles its page from firstPage. What is beyond lastPage waits for the full list.
	firstPage, lastPage = 4, 1024
)

// Size is how many jobs or allocations a full list has, whichever is more.
func (ps *Pools) Size() int {
	jobs := ps.Current.Cached()
	return max(len(jobs.Slots)+len(jobs.Completed), len(ps.jobs.Allocs.Cached()))
}

// PollJobs is the poller of the pools' and slots' jobs.
func (ps *Pools) PollJobs(ctx context.Context, after uint64) (uint64, error) {
	if ps.Size() <= ps.FewSlots {
		return ps.Current.Poll(ctx, after)
	}
	if err := wait.For(ctx, relistEvery); err != nil {
		return 0, err
	}
	// The allocations come first, so that the job of each is known.
	if _, err := ps.jobs.Allocs.Poll(ctx, 0); err != nil {
		return 0, err
	}
	index, err := ps.Current.Poll(ctx, 0)
	if err == nil {
		ps.vacancies.replace(ps.listedVacancies())
	}
	return index, err
}

// AllocPoller returns the poller of the allocations, for one goroutine.
func (ps *Pools) AllocPoller() nomadcall.Poller {
	var seen uint64 // the creation index of the newest allocation; 0 while the cluster is small
	return func(ctx context.Context, after uint64) (index uint64, err error) {
		if ps.Size() <= ps.FewSlots {
			if seen != 0 { // the last full list is older than after
				seen, after = 0, 0
			}
			ps.vacancies.stopFollowing()
			return ps.jobs.Allocs.Poll(ctx, after)
		}
		if seen == 0 {
			var listed vacanciesByPool
			listed, seen = ps.listedVacancies()
			ps.vacancies.replace(listed, seen)
			after = 0 // the list of jobs may have been behind that of allocations
		}
		return ps.pollNewest(ctx, after, &seen)
	}
}

// pollNewest notes the slots whose allocations were created after seen, and moves seen on.
func (ps *Pools) pollNewest(ctx context.Context, after uint64, seen *uint64) (index uint64, _ error) {
	q, newest := nomadcall.Blocking(ctx, after), *seen
	q.Reverse, q.Params = true, map[string]string{"task_states": "false"}
	for q.PerPage = firstPage; q.PerPage <= lastPage; q.PerPage *= 2 {
		page, meta, err := ps.nomad.Allocations().List(q)
		if err != nil {
			return 0, nomadcall.Failure(err, "list the newest allocations")
		}
		if q.NextToken == "" {
			if index = meta.LastIndex; len(page) > 0 {
				newest = page[0].CreateIndex // it goes back if Nomad was restored from a backup
			}
		}
		for _, alloc := range page {
			if alloc.CreateIndex <= *seen {
				meta.NextToken = ""
			} else if err := ps.noteAlloc(ctx, alloc); err != nil {
				return 0, err
			}
		}
		if q.NextToken, q.WaitIndex = meta.NextToken, 0; q.NextToken == "" {
			break
		}
	}
	*seen = newest
	return index, nil
}

// noteAlloc adds a new allocation to the vacancies if it is a slot's. Only its job says of which kind.
func (ps *Pools) noteAlloc(ctx context.Context, alloc *nomad.AllocationListStub) error {
	if !strings.Contains(alloc.JobID, "/") || cluster.AllocEnded(alloc) || !ps.vacant(alloc) {
		return nil
	}
	job, _, err := ps.nomad.Jobs().Info(alloc.JobID, nomadcall.Query(ctx, alloc.Namespace))
	if nomadcall.Status(err) == http.StatusNotFound {
		return nil
	} else if err != nil {
		return nomadcall.Failure(err, "read job "+alloc.JobID)
	}
	if k := (Kind{alloc.Namespace, job.Meta[PoolMeta], job.Meta[RevisionMeta]}); k.PoolName != "" {
		ps.vacancies.add(alloc.ID, vacancy{k, alloc.NodeID, alloc.CreateIndex})
	}
	return nil
}

// A Claim says that a record has come to name a slot.
type Claim struct {
	Pool cluster.JobID
	Job  string
}

// OnClaim has f called for each claim that this replica makes or hears of, until stop is called. f must not block, nor
// read the records. There is one f at a time.
func (ps *Pools) OnClaim(f func(Claim)) (stop func()) {
	ps.onClaim.Store(&f)
	return func() { ps.onClaim.CompareAndSwap(&f, nil) }
}

// NoteRecord is to be told of each change to the cached records.
func (ps *Pools) NoteRecord(old, now records.Row) {
	r := now.Value
	if r == nil || (r.State() == lifecycle.Paused && old.Value == nil) || (old.Value != nil && old.Value.AllocID == r.AllocID) {
		return
	}
	claim := Claim{cluster.JobID{Tenant: now.Tenant, Name: r.Pool}, r.JobID}
	ps.vacancies.remove(claim.Pool, r.AllocID)
	if f := ps.onClaim.Load(); f != nil {
		(*f)(claim)
	}
}
