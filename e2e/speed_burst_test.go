package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/bench"
)

// growPool raises the pool's size in steps, with the smallest guests, while there is memory for them.
func (r *speedRig) growPool(warm int) {
	for r.warm < warm {
		r.needMemory()
		r.resize(min(r.warm+10, warm), 192)
	}
}

// createAtOnce makes count warm creates at once, and returns their ids and timings.
func (r speedRig) createAtOnce(count int) ([]string, []bench.Timing) {
	timings := make([]bench.Timing, count)
	ids, errs := r.race(count, func(i int) (created model.Sandbox, err error) {
		timings[i], err = bench.Time(r.Context(), func(ctx context.Context) (err error) {
			created, err = r.api.Create(ctx, model.CreateRequest{TimeoutSeconds: 1800}, "")
			return err
		})
		if err == nil && !created.Start.Warm {
			err = fmt.Errorf("with %d slots, the start was %+v", r.warm, created.Start)
		}
		return created, err
	})
	r.check(errors.Join(errs...))
	return ids, timings
}

func (r speedRig) destroyAtOnce(ids []string) {
	_, errs := r.race(len(ids), func(i int) (model.Sandbox, error) { return model.Sandbox{}, r.api.Destroy(r.Context(), ids[i]) })
	r.check(errors.Join(errs...))
}

// BenchmarkBurst takes turns between single creates and bursts, from the same full pool. The refill runs beside a burst, as it would.
func BenchmarkBurst(b *testing.B) {
	const burst = 50
	r := newSpeedRig(b, 0)
	r.growPool(burst)
	one, each, last := &bench.Series{Name: "one create"}, &bench.Series{Name: "a create among 50"}, &bench.Series{Name: "the last of 50"}
	for range rounds(7) {
		for range 7 {
			r.timeCreate(one, new(bench.Series))
		}
		r.needMemory()
		r.rest()
		began := time.Now()
		ids, timings := r.createAtOnce(burst)
		last.AddTiming(bench.Timing{Took: time.Since(began)})
		for _, timing := range timings {
			each.AddTiming(timing)
		}
		r.destroyAtOnce(ids)
	}
	r.show(one, each, last)
	b.ReportMetric(p50(last)/p50(one), "last/one")
	atMost(25, "times").compare("The last of 50 creates at once", last, one)
}
