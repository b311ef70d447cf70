package tracker

import (
	"cmp"
	"context"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// LookupEnded finds one of the caller's sandboxes that has ended.
func (t *Tracker) LookupEnded(ctx context.Context, c auth.Caller, id string) (lifecycle.Record, error) {
	r, found, err := t.findEnded(ctx, c.Tenant, id)
	if err == nil && (!found || !c.Sees(r.KeyID, r.Pool) || r.Building != "") {
		return lifecycle.Record{}, lifecycle.NotFound(id)
	}
	return r, err
}

// Lookup finds one of the caller's sandboxes. One that it does not see looks like one that does not exist.
func (t *Tracker) Lookup(ctx context.Context, c auth.Caller, id string) (lifecycle.Record, error) {
	r, err := t.Find(ctx, id)
	if err == nil {
		err = c.Reaches(r)
	} else if suspect, found := t.Records.Suspect(c.Tenant, id); found {
		err = cmp.Or(c.Reaches(suspect), suspect.Silence())
	} else if fault.CodeOf(err) == fault.SandboxNotFound {
		if ended, unknown := t.LookupEnded(ctx, c, id); unknown == nil {
			err = ended.ErrEnded()
		}
	}
	if err != nil {
		return lifecycle.Record{}, err
	}
	return r, nil
}

// CallAs finds one of the caller's sandboxes, and makes a call to its node. It never wakes the sandbox.
func CallAs[T any](ctx context.Context, t *Tracker, c auth.Caller, id string, call func(nodeapi.Node) (T, error)) (r lifecycle.Record, answer T, err error) {
	if r, err = t.Lookup(ctx, c, id); err != nil {
		return r, answer, err
	}
	return Call(ctx, t, r, call)
}
