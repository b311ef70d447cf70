package service

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// logLag is how long after a pause or an end its node may still be storing the log.
const logLag = 5 * time.Second

// Logs returns what has lately happened to a running sandbox, oldest first.
func (s *Service) Logs(ctx context.Context, c Caller, id string) ([]node.Event, error) {
	_, events, err := s.liveLog(ctx, c, id)
	return events, err
}

func (s *Service) liveLog(ctx context.Context, c Caller, id string) (catalog.Record, []node.Event, error) {
	r, events, err := ask(ctx, s, c, id, func(n node.Node) ([]node.Event, error) { return n.Events(ctx, id) })
	return r, c.mayRead(events), err
}

// StoredLogs is Logs for a paused sandbox too, and with orEnded for one that has ended.
func (s *Service) StoredLogs(ctx context.Context, c Caller, id string, orEnded bool) ([]node.Event, error) {
	r, events, err := s.liveLog(ctx, c, id)
	if code := fault.CodeOf(err); code == fault.SandboxNotFound && orEnded {
		if r, err = s.endedRecord(ctx, c, id); err != nil {
			return nil, err
		}
	} else if code != fault.SandboxPaused {
		return events, err
	}
	shelf, err := s.catalog.Shelf(c.Tenant)
	if err != nil {
		return nil, err
	}
	report, found, err := shelf.Report(ctx, id)
	stopped := cmp.Or(r.Pause.Time, r.Ending.At)
	for err == nil && (!found || report.Generation < r.Generation) && time.Since(stopped).Abs() < logLag {
		if err = wait.For(ctx, logLag/50); err == nil {
			report, found, err = shelf.Report(ctx, id)
		}
	}
	if report.Key != "" {
		events, err = withTenantKey(ctx, s, c, func(n node.Node) ([]node.Event, error) {
			return n.StoredEvents(ctx, node.LogQuery{Tenant: c.Tenant, ID: id})
		})
	}
	// No node saw the end of a sandbox that was paused by then.
	if e := r.Ending; r.State == catalog.Ended && (!found || report.Paused || report.Key == "") {
		events = append(events, node.Event{Time: e.At, Level: "info", Message: "Sandbox ended: " + e.Reason})
	}
	return c.mayRead(events), err
}

// mayRead takes what the guest printed out of a viewer's log, since a viewer reaches nothing inside a sandbox.
func (c Caller) mayRead(events []node.Event) []node.Event {
	return slices.DeleteFunc(events, func(e node.Event) bool { return e.FromGuest && !c.Has(User) })
}
