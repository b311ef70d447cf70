package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// refillWithin is how long a pool may have no slot at all before that counts against it.
const refillWithin = 8 * time.Second

// unchecked is the finding of a call that failed. It is only a warning if the key may not make that call.
func unchecked(name string, err error) finding {
	if fault.Code(client.Code(err)) == fault.Forbidden {
		return warned(name, "not checked: "+err.Error())
	}
	return failed(name, fmt.Errorf("%w; the API's log has the cause", err))
}

// replicaFindings are those of the API itself, which alone has the link's certificate and the store's credentials.
func replicaFindings(ctx context.Context, c *client.Client) (findings []finding) {
	checks, err := c.Admin().Checks(ctx)
	if err != nil {
		return []finding{unchecked("link and store", err)}
	}
	for _, check := range checks {
		switch fault.Code(check.Code) {
		case "":
			findings = append(findings, passed(check.Name, check.Detail))
		case fault.Unsupported:
			findings = append(findings, warned(check.Name, check.Detail))
		default:
			findings = append(findings, failed(check.Name, errors.New(check.Detail)))
		}
	}
	return findings
}

func poolFindings(ctx context.Context, c *client.Client) (findings []finding) {
	pools, err := c.Pools(ctx)
	for began := time.Now(); err == nil && slices.ContainsFunc(pools, unfilled) && time.Since(began) < refillWithin; {
		time.Sleep(refillWithin / 16)
		pools, err = c.Pools(ctx)
	}
	switch {
	case err != nil:
		return []finding{unchecked("pools", err)}
	case len(pools) == 0:
		return []finding{failed("pools", errors.New("the tenant has none; run jobs/pool.nomad.hcl in its namespace"))}
	}
	for _, p := range pools {
		findings = append(findings, judgePool(p))
	}
	return findings
}

func unfilled(p model.Pool) bool {
	return p.Problem == "" && p.Wanted > 0 && p.Warm+p.Starting+p.Unreachable == 0
}

func judgePool(p model.Pool) finding {
	name, state := "pool "+p.Name, fmt.Sprintf("%d of %d slots warm, %d starting, %d claimed", p.Warm, p.Wanted, p.Starting, p.Claimed)
	noRoom := fmt.Sprintf("%s: Nomad has no place for %d; add a node, or see what `nomad job status` says of a slot's placement", state, p.Unplaced)
	switch {
	case p.Problem != "":
		return failed(name, fmt.Errorf("%s; correct the job, and run it again", p.Problem))
	case unfilled(p) && p.Unplaced > 0:
		return failed(name, errors.New(noRoom))
	case unfilled(p):
		return failed(name, fmt.Errorf("%s: its slots fail to start, or no replica is the keeper; `yurt doctor --pool %s` shows why a start fails", state, p.Name))
	case p.Unplaced > 0:
		return warned(name, noRoom)
	case p.Unreachable > 0:
		return warned(name, fmt.Sprintf("%s, %d on nodes that do not answer; mend the link", state, p.Unreachable))
	}
	return passed(name, state)
}

func snapshotFindings(ctx context.Context, c *client.Client) (findings []finding) {
	const name = "snapshots"
	stranded, err := c.Snapshots(ctx, model.ListSnapshotsParams{Unloadable: true})
	switch {
	case fault.Code(client.Code(err)) == fault.Unsupported: // there is no store, as its own check says
		return nil
	case err != nil:
		return []finding{unchecked(name, err)}
	case len(stranded) == 0:
		return []finding{passed(name, "none of the tenant's is without a node that can load it")}
	}
	needs := map[string][]string{}
	for _, s := range stranded {
		needs[s.Platform] = append(needs[s.Platform], s.ID)
	}
	for _, platform := range slices.Sorted(maps.Keys(needs)) {
		findings = append(findings, failed(name, fmt.Errorf("no node has %s, which these need: %s; put that release back in a node's vmm_dir, "+
			"or boot from their disks with `yurt resume --from-disk` or `yurt create --from SNAPSHOT --from-disk`; `yurt snapshot list --unloadable` has them all", platform, format.Some(needs[platform]))))
	}
	return findings
}
