package sandboxes

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/paging"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func visible(c auth.Caller, entries []tracker.Entry) []tracker.Entry {
	return slices.DeleteFunc(entries, func(e tracker.Entry) bool { return !c.Sees(e.KeyID, e.Pool) })
}

// List returns a page of the caller's sandboxes, by the time they started.
func (s *Service) List(ctx context.Context, c auth.Caller, r ListRequest) (Page, error) {
	if r.State == Ended {
		return s.listEnded(ctx, c, r)
	}
	selection, err := r.selection(c)
	if err != nil {
		return Page{}, err
	}
	entries, err := s.Tracker.Select(ctx, c.Tenant, selection)
	if err != nil {
		return Page{}, err
	}
	return r.page(visible(c, entries))
}

func (s *Service) listEnded(ctx context.Context, c auth.Caller, r ListRequest) (Page, error) {
	safe, err := s.Safes.Own(ctx, c)
	if err != nil {
		return Page{}, err
	}
	history, err := s.Tracker.History(ctx, c.Tenant, safe)
	if err != nil {
		return Page{}, err
	}
	entries := make([]tracker.Entry, len(history))
	for i, record := range history {
		entries[i].Record = record
	}
	return r.page(visible(c, entries))
}

// selection asks for the paused sandboxes of one page, and one more, which shows that there is a next page.
func (r ListRequest) selection(c auth.Caller) (records.Selection, error) {
	s := records.Selection{
		Match:    func(record lifecycle.Record) bool { return c.Sees(record.KeyID, record.Pool) && r.matches(record) },
		Metadata: r.Metadata, Pool: r.Pool, Template: r.Template, StartedAfter: r.StartedAfter, KeyID: c.OwnKeyID(),
		NoPaused: r.State == Running, OldestFirst: r.OldestFirst, Limit: cmp.Or(r.Limit, spec.MaxPageSize) + 1,
	}
	if s.Pool == "" && len(c.Pools) == 1 {
		s.Pool = c.Pools[0]
	}
	if r.Cursor != "" {
		last, err := paging.ParseCursor(r.Cursor)
		if err != nil {
			return s, err
		}
		s.After = &last
	}
	return s, spec.CheckSize("the size of a page", r.Limit, 1, spec.MaxPageSize)
}

func (r ListRequest) page(entries []tracker.Entry) (page Page, err error) {
	if !slices.Contains([]State{"", Running, Paused, Ended}, r.State) {
		return Page{}, fault.Invalidf("%.32q is not a state; a sandbox is %s, %s or %s", r.State, Running, Paused, Ended)
	}
	entries = slices.DeleteFunc(entries, func(e tracker.Entry) bool { return !r.matches(e.Record) })
	entries, page.Next, err = paging.Cut(entries, paging.Request{OldestFirst: r.OldestFirst, Limit: r.Limit, Cursor: r.Cursor}, func(e tracker.Entry) paging.Position {
		return records.PositionOf(&e.Record)
	})
	for _, e := range entries {
		page.Sandboxes = append(page.Sandboxes, describe(e.Record, e.Live))
	}
	return page, err
}

func (r ListRequest) matches(record lifecycle.Record) bool {
	for key, want := range r.Metadata {
		if got, ok := record.Metadata[key]; !ok || got != want {
			return false
		}
	}
	return r.matchesTemplate(record) && (r.Pool == "" || r.Pool == record.Pool) &&
		(r.State == "" || (r.State == Paused) == (record.State() == lifecycle.Paused)) &&
		(r.StartedAfter.IsZero() || record.StartedAt.After(r.StartedAfter))
}

// matchesTemplate takes a name for all its tags, NAME:TAG as it was given at the create, or a build's id.
func (r ListRequest) matchesTemplate(record lifecycle.Record) bool {
	name, tag, _ := strings.Cut(record.Template, ":")
	return slices.Contains([]string{"", name, name + ":" + cmp.Or(tag, snapshot.DefaultTag), record.Build}, r.Template)
}

// ListRequest selects sandboxes. All filters must match.
type ListRequest struct {
	Metadata     map[string]string
	Template     string
	Pool         string
	StartedAfter time.Time
	State        State // running and paused by default

	OldestFirst bool
	Limit       int    // MaxPageSize by default
	Cursor      string // the Next of the page before
}

type Page struct {
	Sandboxes []Sandbox
	Next      string // empty on the last page
}
