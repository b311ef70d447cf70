package catalog

import (
	"context"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

var (
	claimCount = telemetry.API.Counter("yurt_claims_total",
		"Slots that creates, resumes and forks took, by whether one was warm or cold.", "tenant", "pool", "slot")
	claimFailures = telemetry.API.Counter("yurt_claim_failures_total", "Creates, resumes and forks that got no slot, by the fault's code.", "tenant", "code")

	keeperLevel  = telemetry.API.Levels("yurt_keeper", "1 on the replica that is the keeper.")
	roundSeconds = telemetry.API.Seconds("yurt_keeper_round_seconds", "Time that the keeper's rounds took, by outcome: ok or a fault's code.", "outcome")
	nodeLevels   = telemetry.API.Levels("yurt_nodes", "Nodes with an endpoint, by state: up, silent (up, but it does not answer) or down.", "state")
	recordLevels = telemetry.API.Levels("yurt_sandboxes", "Sandboxes that have a record, by state.", "tenant", "state")
	slotLevels   = telemetry.API.Levels("yurt_pool_slots", "A pool's slots, by stage. Claimed ones are its running sandboxes.", "tenant", "pool", "stage")
	wantedLevels = telemetry.API.Levels("yurt_pool_wanted_slots", "How many slots a pool is to keep warm.", "tenant", "pool")
	brokenLevels = telemetry.API.Levels("yurt_pool_failing", "1 if a pool's job cannot serve, or its slots fail to start.", "tenant", "pool")
)

var stageNames = map[stage]string{
	stageUnplaced: "unplaced", stageSilent: "silent", stageStarting: "preparing", stagePreparing: "preparing", stageWarm: "warm",
	stageClaiming: "claimed", stageClaimed: "claimed", stageEnding: "ending", stageStranded: "stranded", stageDead: "ending",
}

// watchClaim returns the context of a claim, and what to call with its outcome.
func watchClaim(ctx context.Context, tenant string) (context.Context, func(*Claimed, *error)) {
	telemetry.Tag(ctx, "tenant", tenant)
	ctx, end := telemetry.Phase(ctx, "find_slot")
	return ctx, func(claimed *Claimed, err *error) {
		defer end(err)
		if *err != nil {
			if !errors.Is(ctx.Err(), context.Canceled) {
				claimFailures.WithLabelValues(tenant, telemetry.Outcome(*err)).Inc()
			}
			return
		}
		slot := "warm"
		if claimed.ColdReason != "" {
			slot = "cold"
		}
		claimCount.WithLabelValues(tenant, claimed.Pool, slot).Inc()
		telemetry.Tag(ctx, "sandbox", claimed.ID)
		telemetry.Tag(ctx, "node", claimed.NodeID)
		telemetry.Tag(ctx, "slot", slot)
	}
}

// measureKeeper says that this replica is the keeper. The result takes back all that it has said as such.
func measureKeeper() (stop func()) {
	keeperLevel.Replace(func(add telemetry.Add) { add(1) })
	return func() {
		for _, levels := range []*telemetry.Levels{keeperLevel, nodeLevels, recordLevels, slotLevels, wantedLevels, brokenLevels} {
			levels.Clear()
		}
	}
}

func measureRound(took time.Duration, err error) {
	roundSeconds.WithLabelValues(telemetry.Outcome(err)).Observe(took.Seconds())
}

// measure publishes what a round has seen. Counting is left to a scrape, which comes far less often than a round.
func (k *keeper) measure(s *survey) {
	nodeLevels.Follow(func(add telemetry.Add) {
		for _, state := range []string{"up", "silent", "down"} {
			add(0, state)
		}
		for id, h := range k.hosts.cached() {
			if _, silent := k.silent.Load(id); !h.up {
				add(1, "down")
			} else if silent {
				add(1, "silent")
			} else {
				add(1, "up")
			}
		}
	})
	recordLevels.Follow(func(add telemetry.Add) {
		for _, r := range k.records.all() {
			switch {
			case r.err != nil:
				add(1, r.tenant, "unreadable")
			case r.value.State == Running:
				add(1, r.tenant, "running")
			default:
				add(1, r.tenant, string(r.value.State))
			}
		}
	})
	slotLevels.Follow(func(add telemetry.Add) {
		for _, p := range s.pools {
			add(0, p.tenant, p.pool, stageNames[stageWarm])
		}
		for _, sl := range s.slots {
			add(1, sl.tenant, sl.pool, stageNames[sl.stage])
		}
	})
	wantedLevels.Follow(func(add telemetry.Add) {
		for _, p := range s.pools {
			add(float64(p.warm), p.tenant, p.pool)
		}
	})
	brokenLevels.Replace(func(add telemetry.Add) {
		for _, p := range s.pools {
			_, failing := k.backoffs[p.kind]
			add(telemetry.Bool(failing || p.problem != ""), p.tenant, p.pool)
		}
	})
}
