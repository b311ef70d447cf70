package leader

import (
	"cmp"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

var (
	leaderLevel  = telemetry.API.Levels("yurt_keeper", "1 on the replica that is the keeper.")
	roundSeconds = telemetry.API.Seconds("yurt_keeper_round_seconds", "Time that the keeper's rounds took, by outcome: ok or a fault's code.", "outcome")
	nodeLevels   = telemetry.API.Levels("yurt_nodes", "Nodes with an endpoint, by state: up, silent (up, but it does not answer) or down.", "state")
	recordLevels = telemetry.API.Levels("yurt_sandboxes", "Sandboxes that have a record, by state.", "tenant", "state")
	slotLevels   = telemetry.API.Levels("yurt_pool_slots", "A pool's slots, by stage. Claimed ones are its running sandboxes.", "tenant", "pool", "stage")
	wantedLevels = telemetry.API.Levels("yurt_pool_wanted_slots", "How many slots a pool is to keep warm.", "tenant", "pool")
	brokenLevels = telemetry.API.Levels("yurt_pool_failing", "1 if a pool's job cannot serve, or its slots fail to start.", "tenant", "pool")
)

var stageNames = map[cluster.Stage]string{
	cluster.StageUnplaced: "unplaced", cluster.StageSilent: "silent", cluster.StageStarting: "preparing", cluster.StagePreparing: "preparing", cluster.StageWarm: "warm",
	cluster.StageClaiming: "claimed", cluster.StageClaimed: "claimed", cluster.StageEnding: "ending", cluster.StageStranded: "stranded", cluster.StageDead: "ending",
}

// clearLevels clears the gauges that only the leader reports.
func clearLevels() {
	for _, levels := range []*telemetry.Levels{leaderLevel, nodeLevels, recordLevels, slotLevels, wantedLevels, brokenLevels} {
		levels.Clear()
	}
}

// measure publishes what a round has seen. Counting is left to a scrape, which comes far less often than a round.
func (l *Leader) measure(s *pool.Overview) {
	nodeLevels.Follow(func(add telemetry.Add) {
		for _, state := range []string{"up", "silent", "down"} {
			add(0, state)
		}
		for id, h := range l.Nodes.Hosts.Cached() {
			if !h.Up {
				add(1, "down")
			} else if l.Nodes.Silent(id) {
				add(1, "silent")
			} else {
				add(1, "up")
			}
		}
	})
	recordLevels.Follow(func(add telemetry.Add) {
		for _, r := range l.Records.Unreadable() {
			add(1, r.Tenant, "unreadable")
		}
		for _, r := range l.Records.All() {
			add(1, r.Tenant, string(cmp.Or(r.Value.State(), "running")))
		}
	})
	slotLevels.Follow(func(add telemetry.Add) {
		for _, p := range s.Pools {
			add(0, p.Tenant, p.PoolName, stageNames[cluster.StageWarm])
		}
		for _, sl := range s.Slots {
			add(1, sl.Tenant, sl.PoolName, stageNames[sl.Stage])
		}
	})
	wantedLevels.Follow(func(add telemetry.Add) {
		for _, p := range s.Pools {
			add(float64(p.Warm), p.Tenant, p.PoolName)
		}
	})
	brokenLevels.Replace(func(add telemetry.Add) {
		for _, p := range s.Pools {
			add(telemetry.Bool(l.Refiller.Failing(p) || p.Problem != ""), p.Tenant, p.PoolName)
		}
	})
}
