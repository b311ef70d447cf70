package snapshot

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/needs"
)

// interleave runs each actor as a process, and lets one call to the bucket through at a time. It stays with
// an actor for a while, since most races need one to stand still while another gets through several steps.
func (r *rig) interleave(choose *rand.Rand, actors ...func(*process)) {
	type call struct {
		actor int
		key   string
		turn  chan struct{}
	}
	var mu sync.Mutex
	var waiting []call
	for i, act := range actors {
		p := r.process()
		p.link.intercept = func(_, key string, apply func()) error {
			c := call{i, key, make(chan struct{})}
			mu.Lock()
			waiting = append(waiting, c)
			mu.Unlock()
			<-c.turn
			apply()
			return nil
		}
		go act(p)
	}
	patience := 2 + choose.IntN(12)
	for last := -1; ; {
		if synctest.Wait(); len(waiting) == 0 {
			return
		}
		slices.SortFunc(waiting, func(a, b call) int { return cmp.Or(a.actor-b.actor, cmp.Compare(a.key, b.key)) })
		next := slices.IndexFunc(waiting, func(c call) bool { return c.actor == last })
		if next < 0 || choose.IntN(patience) == 0 {
			next = choose.IntN(len(waiting))
		}
		c := waiting[next]
		last, waiting = c.actor, slices.Delete(waiting, next, next+1)
		close(c.turn)
	}
}

// race is actors beside a collector. Whatever they put in acked must restore afterwards.
type race struct {
	*rig
	acked map[string]state
	named string // the snapshot that the name "latest" must lead to
}

// passes reports whether an actor can go on. It may find a snapshot gone, but never one in pieces.
func (r *race) passes(err error) bool {
	if err != nil && fault.CodeOf(err) != fault.SnapshotNotFound {
		r.Error(err)
	}
	return err == nil
}

// saveAndEnd takes snapshots, and deletes all but the last.
func (r *race) saveAndEnd(p *process, v *vm, count int) (id string) {
	for i := range count {
		// With its parent's packs at hand, so small a save would copy them and depend on nothing.
		err := os.RemoveAll(v.cache.dir)
		r.passes(err)
		if id, err = v.scribble(2).keep(r.Context(), r.acked); err != nil {
			r.Error(err)
		} else if i < count-1 {
			delete(r.acked, id)
			r.passes(p.Delete(r.Context(), id))
		}
	}
	r.passes(v.Close(r.Context()))
	r.passes(p.MarkEnded(r.Context(), Ending{Sandbox: v.sandbox, Code: lifecycle.Killed}))
	return id
}

func (r *race) fork(n int, id string) func(*process) {
	return func(p *process) {
		if v, err := p.start(r.Context(), n, id); r.passes(err) {
			r.saveAndEnd(p, v, 1)
		}
	}
}

// orphan stores a snapshot that the next collection takes.
func (r *race) orphan(info Info) string {
	v := r.process().boot(1).scribble(6)
	id := must(v.save(r.Context(), info))(r.T)
	ok(r.T, v.Close(r.Context()))
	r.endAllBut(nobody)
	return id
}

var races = map[string]func(r *race) []func(*process){
	"saves that delete their parents": func(r *race) []func(*process) {
		return []func(*process){func(p *process) { r.saveAndEnd(p, p.boot(2).scribble(6), 3) }}
	},
	"a fork of a snapshot that is going": func(r *race) []func(*process) {
		return []func(*process){r.fork(2, r.orphan(Info{Kind: Rolling}))}
	},
	"a fork of a snapshot that is being deleted": func(r *race) []func(*process) {
		id := r.orphan(Info{Kind: Manual, Kept: true})
		return []func(*process){r.fork(2, id), func(p *process) { r.passes(p.Delete(r.Context(), id)) }}
	},
	"a base that is going, and is stored again": func(r *race) []func(*process) {
		base := Info{Kind: Base, ID: BaseID("0123abcd")}
		r.orphan(base)
		time.Sleep(2 * baseLifetime)
		return []func(*process){r.fork(2, base.ID), func(p *process) {
			v := p.boot(1).scribble(6)
			_, err := v.save(r.Context(), base)
			r.passes(cmp.Or(err, v.Close(r.Context())))
		}}
	},
	"a name that is given again": func(r *race) []func(*process) {
		ok(r.T, r.process().SetName(r.Context(), "latest", r.orphan(Info{Kind: Rolling})))
		return []func(*process){func(p *process) {
			r.named = r.saveAndEnd(p, p.boot(2), 1)
			r.passes(p.SetName(r.Context(), "latest", r.named))
		}}
	},
	"a sandbox too new for the collector's list pauses": func(r *race) []func(*process) {
		return []func(*process){func(p *process) {
			v := p.boot(2).scribble(6)
			id, err := v.pause(r.Context(), time.Now().Add(time.Second))
			if r.acked[id] = v.state; r.passes(err) {
				if _, found, err := p.Paused(r.Context(), v.sandbox); !found {
					r.Errorf("the pause is lost: %v", err)
				}
			}
		}}
	},
}

func TestCollectionBesideSavesAndLoads(t *testing.T) {
	needs.Long(t, "collects for many rounds")
	t.Parallel()
	for _, name := range slices.Sorted(maps.Keys(races)) {
		for seed := range uint64(70) {
			t.Run(fmt.Sprint(name, "/seed ", seed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := &race{rig: newRig(t), acked: map[string]state{}}
					r.interleave(rand.New(rand.NewPCG(seed, 0)), append(races[name](r), func(api *process) {
						collector := api.NewCollector()
						for range 2 {
							collector.Ask()
							if _, err := collector.Collect(t.Context(), time.Now(), time.Time{}, nobody); err != nil {
								t.Error(err)
							}
						}
					})...)
					r.wantRestores(r.acked)
					if info, err := r.process().byName(t.Context(), "latest"); info.ID != r.named {
						t.Errorf("the name leads to %q (%v), and was given to %q", info.ID, err, r.named)
					}
				})
			})
		}
	}
}

// A fork may begin between the collector's verdict and its removal of the manifest, and save only much later.
func TestForkAtEachStepOfACollection(t *testing.T) {
	for _, source := range []Info{{Kind: Rolling}, {Kind: Base, ID: BaseID("0123abcd")}} {
		forks := 0
		for at, gone := 1, false; !gone; at++ {
			r := &race{rig: newRig(t), acked: map[string]state{}}
			id, api, calls := r.orphan(source), r.process(), 0
			var fork *vm
			api.link.intercept = func(_, _ string, apply func()) error {
				if calls++; calls == at {
					var err error
					fork, err = r.process().start(t.Context(), 2, id)
					gone = !r.passes(err)
				}
				apply()
				return nil
			}
			for range 2 {
				must(api.Collect(t.Context(), time.Now().Add(2*baseLifetime), func(id string) bool { return id == sandboxID(2) }))(t)
			}
			if gone = gone || fork == nil; !gone {
				forks++
				r.saveAndEnd(r.process(), fork, 1)
				r.wantRestores(r.acked)
			}
		}
		if forks < 5 {
			t.Errorf("only %d forks of a %s snapshot began", forks, source.Kind)
		}
	}
}
