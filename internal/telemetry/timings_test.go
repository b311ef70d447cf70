package telemetry

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestEachInstantGoesToOnePhase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, timings := WithTimings(t.Context())
		_ = Do(ctx, "outer", func(ctx context.Context) error {
			time.Sleep(time.Second)
			return Do(ctx, "claim", func(ctx context.Context) error {
				time.Sleep(2 * time.Second)
				NoteNodeTimings(ctx, "thaw;dur=500, total;dur=900")
				NoteNodeTimings(ctx, "thaw;dur=700, <script>;dur=1, total;dur=1500")
				return nil
			})
		})
		_ = Do(ctx, "record", func(context.Context) error { time.Sleep(time.Second); return nil })
		time.Sleep(time.Second)
		if got, want := fmt.Sprint(ParseTimings(timings.Header())), "[{outer 1s} {claim 2s} {node.thaw 700ms} {record 1s} {total 5s}]"; got != want {
			t.Errorf("the phases are %s, want %s", got, want)
		}
	})
}
