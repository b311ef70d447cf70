package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/bench"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// BenchmarkManyRecords cannot take turns. Its records are copies of one paused sandbox's, and one in four matches the filter.
func BenchmarkManyRecords(b *testing.B) {
	const few, many, page = 100, 10_000, 20
	r := newSpeedRig(b, 1)
	paused, err := r.api.Pause(r.ctx(), r.create(model.CreateRequest{}).ID)
	r.check(err)
	stored, _, err := r.stack.Nomad.Variables().Read("yurt/sandboxes/"+paused.ID, nil)
	r.check(err)
	var record lifecycle.Record
	r.check(json.Unmarshal([]byte(stored.Items["value"]), &record))
	record.Account.Outbox = nil

	api, server := r.stack.PID(b, stack.API), r.stack.PID(b, stack.NomadServer)
	have := 0
	measure := func(count int) (creates, lists *bench.Series, apiMiB, serverMiB float64) {
		r.copyRecord(record, have, count)
		have = count
		creates, lists = &bench.Series{Name: fmt.Sprint("warm create with ", count)}, &bench.Series{Name: fmt.Sprint("filtered page with ", count)}
		for range rounds(100) {
			r.timeCreate(creates, new(bench.Series))
			r.rest()
			r.time(lists, func(ctx context.Context) error {
				listed, err := r.api.ListPage(ctx, model.ListSandboxesParams{Metadata: []string{"team=1"}, Limit: page})
				if err == nil && len(listed.Sandboxes) != page {
					err = fmt.Errorf("the page has %d sandboxes", len(listed.Sandboxes))
				}
				return err
			})
		}
		b.ReportMetric(r.cpuShare(api), fmt.Sprintf("api-%%cpu@%d", count))
		b.ReportMetric(r.cpuShare(server), fmt.Sprintf("nomad-%%cpu@%d", count))
		return creates, lists, r.procMiB(r.readProc(api, "status"), "RssAnon"), r.procMiB(r.readProc(server, "status"), "RssAnon")
	}
	fewCreates, fewLists, apiBefore, serverBefore := measure(few)
	manyCreates, manyLists, apiAfter, serverAfter := measure(many)
	r.show(fewCreates, manyCreates, fewLists, manyLists)
	b.ReportMetric(p50(manyCreates)/p50(fewCreates), "create-many/few")
	b.ReportMetric(p50(manyLists)/p50(fewLists), "page-many/few")
	b.ReportMetric((apiAfter-apiBefore)*1024/(many-few), "api-KiB/record")
	b.ReportMetric((serverAfter-serverBefore)*1024/(many-few), "nomad-KiB/record")
}

// copyRecord writes the copies numbered from first up to end, and waits until the API lists the last.
func (r speedRig) copyRecord(original lifecycle.Record, first, end int) {
	var writes errgroup.Group
	writes.SetLimit(32)
	for i := first; i < end; i++ {
		writes.Go(func() error {
			record := original
			record.ID, record.StartedAt = fmt.Sprintf("i%020d", i), original.StartedAt.Add(-time.Duration(i)*time.Second)
			record.Metadata = map[string]string{"team": fmt.Sprint(i % 4), "copy": fmt.Sprint(i)}
			text, err := json.Marshal(record)
			if err == nil {
				_, _, err = r.stack.Nomad.Variables().Create(&nomad.Variable{
					Path: "yurt/sandboxes/" + record.ID, Items: nomad.VariableItems{"version": "1", "value": string(text)},
				}, nil)
			}
			return err
		})
	}
	r.check(writes.Wait())
	stack.Eventually(r, "the API to read the copies", func() error {
		listed, err := r.api.List(r.ctx(), model.ListSandboxesParams{State: model.StatePaused})
		if err == nil && len(listed) != end+1 {
			err = fmt.Errorf("it lists %d", len(listed))
		}
		return err
	})
	time.Sleep(5 * time.Second)
}

// BenchmarkControlPlane gives the costs from which docs/operating/scale.md works out the limits of a large cluster.
func BenchmarkControlPlane(b *testing.B) {
	const few, many = 2, 52
	r := newSpeedRig(b, 0)
	parts := map[string]int{"api": r.stack.PID(b, stack.API), "nomad": r.stack.PID(b, stack.NomadServer), "vault": r.stack.PID(b, stack.Vault)}
	// spend returns the processor time that each part took during work, in milliseconds, and Nomad's writes.
	spend := func(work func()) map[string]float64 {
		spent := map[string]float64{}
		for _, sign := range []float64{-1, 1} {
			for name, pid := range parts {
				spent[name+"-ms"] += sign * r.cpuTime(pid).Seconds() * 1000
			}
			self, err := r.stack.Nomad.Agent().Self()
			r.check(err)
			var index float64
			_, err = fmt.Sscan(self.Stats["raft"]["applied_index"], &index)
			r.check(err)
			if spent["raft-writes"] += sign * index; sign < 0 {
				work()
			}
		}
		return spent
	}
	r.resize(few, 192)
	cycles := rounds(50)
	for name, spent := range spend(func() {
		for range cycles {
			r.timeCreate(new(bench.Series), new(bench.Series))
		}
	}) {
		b.ReportMetric(spent/float64(cycles), name+"/life")
	}

	// With a change at least each tenth of a second, the keeper never rests. Its round is then the cost of what runs.
	round := func() float64 {
		const name = "yurt_keeper_round_seconds"
		time.Sleep(5 * time.Second)
		before := stack.Scrape(b, r.stack.MetricsURL(b))
		for i := range rounds(100) {
			_, _, err := r.stack.Nomad.Variables().Update(&nomad.Variable{Path: "bench/tick", Items: nomad.VariableItems{"i": fmt.Sprint(i)}}, nil)
			r.check(err)
			time.Sleep(200 * time.Millisecond)
		}
		after := stack.Scrape(b, r.stack.MetricsURL(b))
		return 1000 * (after.Sum(name+"_sum") - before.Sum(name+"_sum")) / (after.Sum(name+"_count") - before.Sum(name+"_count"))
	}
	small := round()
	for warm := few + 10; warm <= many; warm += 10 {
		r.needMemory()
		r.resize(warm, 192)
	}
	b.ReportMetric(small, "ms/round")
	b.ReportMetric((round()-small)/(many-few), "round-ms/slot")
}
