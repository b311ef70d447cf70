// Package paging cuts lists into pages. A cursor names a place in the order of a list and not an offset,
// so what is added or removed between two pages repeats and hides nothing.
package paging

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

type Request struct {
	OldestFirst bool
	Limit       int    // spec.MaxPageSize by default
	Cursor      string // what the page before gave
}

// Cut returns the items that a request's order, cursor and limit select, and the cursor of the rest.
func Cut[T any](items []T, r Request, positionOf func(T) Position) (_ []T, next string, _ error) {
	if err := spec.CheckSize("the size of a page", r.Limit, 1, spec.MaxPageSize); err != nil {
		return nil, "", err
	}
	if r.Cursor != "" {
		last, err := ParseCursor(r.Cursor)
		if err != nil {
			return nil, "", err
		}
		items = slices.DeleteFunc(items, func(item T) bool { return r.compare(positionOf(item), last) <= 0 })
	}
	slices.SortFunc(items, func(a, b T) int { return r.compare(positionOf(a), positionOf(b)) })
	if limit := cmp.Or(r.Limit, spec.MaxPageSize); len(items) > limit {
		return items[:limit], positionOf(items[limit-1]).cursor(), nil
	}
	return items, "", nil
}

type Position struct {
	Started int64
	ID      string
}

// Compare orders the older first.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Started, other.Started), cmp.Compare(p.ID, other.ID))
}

func (r Request) compare(a, b Position) int {
	if !r.OldestFirst {
		a, b = b, a
	}
	return a.Compare(b)
}

const cursorFormat = "v1 %d %s"

func (p Position) cursor() string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, cursorFormat, p.Started, p.ID))
}

// ParseCursor returns the position at which a page ended.
func ParseCursor(cursor string) (p Position, err error) {
	text, err := base64.RawURLEncoding.DecodeString(cursor)
	if err == nil {
		_, err = fmt.Sscanf(string(text), cursorFormat, &p.Started, &p.ID)
	}
	if err != nil {
		return p, fault.Invalidf("the cursor did not come from a page of this list")
	}
	return p, nil
}
