package snapshot

import "time"

// tiers say how closely snapshots are kept at each age. Past the last, only the newest stays.
var tiers = []struct{ upTo, oneEvery time.Duration }{
	{15 * time.Minute, 0},
	{2 * time.Hour, time.Minute},
	{24 * time.Hour, 15 * time.Minute},
	{7 * 24 * time.Hour, 4 * time.Hour},
	{30 * 24 * time.Hour, 24 * time.Hour},
}

// deliberateFor is how long a snapshot that somebody asked for, such as a checkpoint, escapes thinning.
const deliberateFor = 24 * time.Hour

// thin returns the ids to drop among one living sandbox's snapshots, which are oldest first.
// Each period keeps its first, so what is kept now was also kept at every time before.
func thin(history []Info, now time.Time) (drop []string) {
	type period struct {
		length time.Duration
		start  int64
	}
	taken := map[period]bool{}
	for i, info := range history {
		age := now.Sub(info.Time)
		if info.Kept || i == len(history)-1 || info.Kind != Rolling && age < deliberateFor {
			continue
		}
		keep := false
		for _, tier := range tiers {
			if age < tier.upTo {
				p := period{tier.oneEvery, info.Time.Truncate(tier.oneEvery).UnixNano()}
				keep, taken[p] = tier.oneEvery == 0 || !taken[p], true
				break
			}
		}
		if !keep {
			drop = append(drop, info.ID)
		}
	}
	return drop
}
