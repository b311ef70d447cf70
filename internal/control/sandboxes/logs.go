package sandboxes

import (
	"cmp"
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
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
