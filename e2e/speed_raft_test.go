package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// BenchmarkRaftWrites counts all entries of Nomad's Raft log, from a full pool until it is full again and Nomad has collected
// its garbage. A life is a warm create, a command and a kill, with the pool's refill. Lives that overlap share some writes.
func BenchmarkRaftWrites(b *testing.B) {
	for _, test := range []struct{ atOnce, waves int }{{1, max(rounds(50), 10)}, {10, rounds(30)}, {50, rounds(30) / 3}} {
		b.Run(fmt.Sprint(test.atOnce, "-at-once"), func(b *testing.B) { countRaftWrites(b, test.atOnce, test.waves) })
	}
}

func countRaftWrites(b *testing.B, atOnce, waves int) {
	r := newSpeedRig(b, 0)
	r.growPool(atOnce)
	first := r.raftIndexAtRest()
	for range waves {
		r.needMemory()
		r.rest()
		ids, _ := r.createAtOnce(atOnce)
		for _, id := range ids {
			r.echo(id)
		}
		r.destroyAtOnce(ids)
	}
	last, lives := r.raftIndexAtRest(), float64(atOnce*waves)
	b.ReportMetric(float64(last-first)/lives, "writes/life")
	atMost(8, "writes").report(fmt.Sprintf("Raft writes in a sandbox's life, %d at once", atOnce), float64(last-first)/lives, "%d in %.0f lives", last-first, lives)
	kinds := r.raftEntries(first, last)
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		fmt.Printf("%-40s %5.2f a life\n", kind, float64(kinds[kind])/lives)
	}
}

// raftIndexAtRest waits for the pool and the keeper, runs Nomad's garbage collector now rather than in some minutes,
// and returns the index of the last entry.
func (r speedRig) raftIndexAtRest() (index uint64) {
	r.rest()
	r.awaitNothingBut(r.warm)
	time.Sleep(2 * time.Second) // a client reports its allocations each second
	stack.Eventually(r, "Nomad to collect the ended jobs", func() error {
		r.check(r.stack.Nomad.System().GarbageCollect())
		time.Sleep(time.Second)
		jobs, _, err := r.stack.Nomad.Jobs().List(nil)
		if err == nil && len(jobs) != r.warm+1 {
			err = fmt.Errorf("it has %d jobs", len(jobs))
		}
		return err
	})
	self, err := r.stack.Nomad.Agent().Self()
	r.check(err)
	_, err = fmt.Sscan(self.Stats["raft"]["applied_index"], &index)
	r.check(err)
	return index
}

// raftEntries counts the log's entries after first and up to last, by their types and the folders of their Variables.
func (r speedRig) raftEntries(first, last uint64) map[string]int {
	log, err := os.ReadFile(filepath.Join(r.stack.DataDir, "nomad-server", "server", "raft", "raft.db"))
	r.check(err)
	copied := filepath.Join(r.TempDir(), "raft.db") // the server has locked its own
	r.check(os.WriteFile(copied, log, 0o600))
	kinds := map[string]int{}
	for entries := json.NewDecoder(strings.NewReader(r.stack.Must(r, "nomad", "operator", "raft", "logs", copied))); entries.More(); {
		var entry struct {
			Index                uint64
			LogType, CommandType string
			Body                 struct {
				Op  string
				Var struct{ Path string }
			}
		}
		if r.check(entries.Decode(&entry)); entry.Index <= first || entry.Index > last {
			continue
		}
		kind := cmp.Or(strings.TrimSuffix(entry.CommandType, "RequestType"), entry.LogType)
		if path := entry.Body.Var.Path; path != "" {
			kind = "Variable " + filepath.Dir(path) + " " + entry.Body.Op
		}
		kinds[kind]++
	}
	return kinds
}
