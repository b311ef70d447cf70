package service

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// List returns a page of the caller's sandboxes, by the time they started. A cursor names a place
// in that order and not an offset, so creates and destroys between pages repeat and hide nothing.
func (s *Service) List(ctx context.Context, c Caller, r ListRequest) (Page, error) {
	if r.State == Ended {
		return s.listEnded(ctx, c, r)
	}
	selection, err := r.selection(c)
	if err != nil {
		return Page{}, err
	}
	entries, err := s.catalog.Select(ctx, c.Tenant, selection)
	if err != nil {
		return Page{}, err
	}
	return r.page(c.visible(entries))
}

// selection asks for the paused sandboxes of one page, and one more, which shows that there is a next page.
func (r ListRequest) selection(c Caller) (catalog.Selection, error) {
	s := catalog.Selection{
		Match:    func(record catalog.Record) bool { return c.Sees(record.KeyID, record.Pool) && r.matches(record) },
		Metadata: r.Metadata, Pool: r.Pool, Template: r.Template, StartedAfter: r.StartedAfter,
		NoPaused: r.State == Running, OldestFirst: r.OldestFirst, Limit: cmp.Or(r.Limit, MaxPageSize) + 1,
	}
	if c.Own {
		s.KeyID = c.KeyID
	}
	if s.Pool == "" && len(c.Pools) == 1 {
		s.Pool = c.Pools[0]
	}
	if r.Cursor != "" {
		last, err := parseCursor(r.Cursor)
		if err != nil {
			return s, err
		}
		s.After = &catalog.Position{Started: last.started, ID: last.id}
	}
	return s, checkSize("the size of a page", r.Limit, 1, MaxPageSize)
}

func (r ListRequest) page(entries []catalog.Entry) (page Page, err error) {
	if !slices.Contains([]State{"", Running, Paused, Ended}, r.State) {
		return Page{}, invalid("%.32q is not a state; a sandbox is %s, %s or %s", r.State, Running, Paused, Ended)
	}
	entries = slices.DeleteFunc(entries, func(e catalog.Entry) bool { return !r.matches(e.Record) })
	entries, page.Next, err = paginate(entries, r, func(e catalog.Entry) position { return position{e.StartedAt.UnixNano(), e.ID} })
	for _, e := range entries {
		page.Sandboxes = append(page.Sandboxes, describe(e.Record, e.Live))
	}
	return page, err
}

// paginate returns the items that a request's order, cursor and limit select, and the cursor of the rest.
func paginate[T any](items []T, r ListRequest, positionOf func(T) position) (_ []T, next string, _ error) {
	if err := checkSize("the size of a page", r.Limit, 1, MaxPageSize); err != nil {
		return nil, "", err
	}
	if r.Cursor != "" {
		last, err := parseCursor(r.Cursor)
		if err != nil {
			return nil, "", err
		}
		items = slices.DeleteFunc(items, func(item T) bool { return r.compare(positionOf(item), last) <= 0 })
	}
	slices.SortFunc(items, func(a, b T) int { return r.compare(positionOf(a), positionOf(b)) })
	if limit := cmp.Or(r.Limit, MaxPageSize); len(items) > limit {
		return items[:limit], positionOf(items[limit-1]).cursor(), nil
	}
	return items, "", nil
}

func (r ListRequest) matches(record catalog.Record) bool {
	for key, want := range r.Metadata {
		if got, ok := record.Metadata[key]; !ok || got != want {
			return false
		}
	}
	return r.matchesTemplate(record) && (r.Pool == "" || r.Pool == record.Pool) &&
		(r.State == "" || (r.State == Paused) == (record.State == catalog.Paused)) &&
		(r.StartedAfter.IsZero() || record.StartedAt.After(r.StartedAfter))
}

// matchesTemplate takes a name for all its tags, NAME:TAG as it was given at the create, or a build's id.
func (r ListRequest) matchesTemplate(record catalog.Record) bool {
	name, tag, _ := strings.Cut(record.Template, ":")
	return slices.Contains([]string{"", name, name + ":" + cmp.Or(tag, snapshot.DefaultTag), record.Build}, r.Template)
}

// position is a place in the order of a list.
type position struct {
	started int64
	id      string
}

func (r ListRequest) compare(a, b position) int {
	if !r.OldestFirst {
		a, b = b, a
	}
	return cmp.Or(cmp.Compare(a.started, b.started), cmp.Compare(a.id, b.id))
}

const cursorFormat = "v1 %d %s"

func (p position) cursor() string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, cursorFormat, p.started, p.id))
}

func parseCursor(cursor string) (p position, err error) {
	text, err := base64.RawURLEncoding.DecodeString(cursor)
	if err == nil {
		_, err = fmt.Sscanf(string(text), cursorFormat, &p.started, &p.id)
	}
	if err != nil {
		return p, invalid("the cursor did not come from a page of this list")
	}
	return p, nil
}
