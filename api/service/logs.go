package service

import (
	"context"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
)

// Logs returns what has lately happened to a running sandbox, oldest first.
func (s *Service) Logs(ctx context.Context, c Caller, id string) ([]node.Event, error) {
	_, events, err := ask(ctx, s, c, id, func(n node.Node) ([]node.Event, error) { return n.Events(ctx, id) })
	return c.mayRead(events), err
}

// StoredLogs is Logs for a paused sandbox too, and with orEnded for one that has ended.
func (s *Service) StoredLogs(ctx context.Context, c Caller, id string, orEnded bool) ([]node.Event, error) {
	events, err := s.Logs(ctx, c, id)
	var ended catalog.Record
	if code := fault.CodeOf(err); code == fault.SandboxNotFound && orEnded {
		if ended, err = s.endedRecord(ctx, c, id); err != nil {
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
	if report.Key != "" {
		events, err = withTenantKey(ctx, s, c, func(n node.Node) ([]node.Event, error) {
			return n.StoredEvents(ctx, node.LogQuery{Tenant: c.Tenant, ID: id})
		})
	}
	// No node saw the end of a sandbox that was paused by then.
	if e := ended.Ending; ended.State == catalog.Ended && (!found || report.Paused || report.Key == "") {
		events = append(events, node.Event{Time: e.At, Level: "info", Message: "Sandbox ended: " + e.Reason})
	}
	return c.mayRead(events), err
}

// mayRead takes what the guest printed out of a viewer's log, since a viewer reaches nothing inside a sandbox.
func (c Caller) mayRead(events []node.Event) []node.Event {
	return slices.DeleteFunc(events, func(e node.Event) bool { return e.FromGuest && !c.Has(User) })
}
