package sandboxes

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// logLag is how long after a pause or an end its node may still be storing the log.
const logLag = 5 * time.Second

// Logs returns what has lately happened to a running sandbox, oldest first.
func (s *Service) Logs(ctx context.Context, c auth.Caller, id string) ([]nodeapi.Event, error) {
	_, events, err := s.liveLog(ctx, c, id)
	return events, err
}

func (s *Service) liveLog(ctx context.Context, c auth.Caller, id string) (lifecycle.Record, []nodeapi.Event, error) {
	r, events, err := tracker.CallAs(ctx, s.Tracker, c, id, func(n nodeapi.Node) ([]nodeapi.Event, error) { return n.Events(ctx, id) })
	return r, c.MayRead(events), err
}

// StoredLogs is Logs for a paused sandbox too, and with orEnded for one that has ended.
func (s *Service) StoredLogs(ctx context.Context, c auth.Caller, id string, orEnded bool) ([]nodeapi.Event, error) {
	r, events, err := s.liveLog(ctx, c, id)
	if code := fault.CodeOf(err); code == fault.SandboxNotFound && orEnded {
		if r, err = s.Tracker.LookupEnded(ctx, c, id); err != nil {
			return nil, err
		}
	} else if code != fault.SandboxPaused {
		return events, err
	}
	repo, err := s.Store.TenantRepository(c.Tenant)
	if err != nil {
		return nil, err
	}
	report, found, err := repo.Markers.Report(ctx, id)
	stopped := cmp.Or(r.Pause.Time, r.Ending.At)
	for err == nil && (!found || report.Generation < r.Generation) && time.Since(stopped).Abs() < logLag {
		if err = wait.For(ctx, logLag/50); err == nil {
			report, found, err = repo.Markers.Report(ctx, id)
		}
	}
	if report.Key != "" {
		events, err = claim.WithTenantKey(ctx, s.Claimer, c.Tenant, func(n nodeapi.Node) ([]nodeapi.Event, error) {
			return n.StoredEvents(ctx, nodeapi.LogQuery{Tenant: c.Tenant, ID: id})
		})
	}
	// No node saw the end of a sandbox that was paused by then.
	if e := r.Ending; r.State() == lifecycle.Ended && (!found || report.Paused || report.Key == "") {
		events = append(events, nodeapi.Event{Time: e.At, Level: "info", Message: "Sandbox ended: " + e.Reason})
	}
	return c.MayRead(events), err
}

// EgressLog returns the gateway's decisions, oldest first. A node keeps them for a day after the sandbox has ended or paused.
// If some node's part may be missing, a last entry says so.
func (s *Service) EgressLog(ctx context.Context, c auth.Caller, id string) ([]audit.Decision, error) {
	query := nodeapi.LogQuery{Tenant: c.Tenant, ID: id}
	r, decisions, err := tracker.CallAs(ctx, s.Tracker, c, id, func(n nodeapi.Node) ([]audit.Decision, error) { return n.EgressLog(ctx, query) })
	code := fault.CodeOf(err)
	ended := code == fault.SandboxNotFound && snapshot.ValidSandbox(id) && c.SeesAll() // with no record, nothing says whose it was
	if !ended && code != fault.SandboxPaused && (err != nil || r.Generation == 0) {
		return decisions, err
	}
	logs, err := s.gatherLogs(ctx, query)
	switch {
	case !logs.found && cmp.Or(err, logs.failure) != nil:
		return nil, cmp.Or(err, logs.failure)
	case !logs.found && ended:
		return nil, lifecycle.NotFound(id)
	}
	return logs.joined(r, time.Now()), nil
}

// nodeLogs is what the nodes have of one sandbox's log.
type nodeLogs struct {
	decisions []audit.Decision
	found     bool
	asked     []string // the ids of the nodes that are up
	failure   error
}

func (s *Service) gatherLogs(ctx context.Context, query nodeapi.LogQuery) (logs nodeLogs, err error) {
	var mu sync.Mutex
	err = s.Nodes.Each(ctx, func(ctx context.Context, id string, n nodeapi.Node) {
		decisions, err := n.EgressLog(ctx, query)
		mu.Lock()
		defer mu.Unlock()
		logs.asked = append(logs.asked, id)
		if err == nil {
			logs.decisions, logs.found = append(logs.decisions, decisions...), true
		} else if fault.CodeOf(err) != fault.SandboxNotFound {
			logs.failure = err
		}
	})
	return logs, err
}

// joined merges the nodes' parts by time, and adds a last entry if a part may be missing. r is zero for an ended sandbox.
func (l nodeLogs) joined(r lifecycle.Record, now time.Time) []audit.Decision {
	slices.SortStableFunc(l.decisions, func(a, b audit.Decision) int { return a.Time.Compare(b.Time) })
	away := func(node string) bool { return node != "" && !slices.Contains(l.asked, node) }
	var why string
	switch {
	case l.failure != nil:
		why = "a node did not answer"
	case away(r.NodeID) || away(r.Moved.From):
		why = "a node on which the sandbox ran is down or gone"
	case !r.StartedAt.IsZero() && now.Sub(r.StartedAt) > audit.Retention:
		why = "a node keeps its part for only a day after the sandbox has paused or moved"
	default:
		return l.decisions
	}
	return append(l.decisions, audit.Decision{Time: now, Verdict: audit.Failed, Rule: audit.RuleGap, Reason: "the log may be incomplete: " + why})
}
