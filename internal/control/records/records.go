// Package records keeps the sandboxes' records in Nomad, and a copy of them all in each replica's memory.
// It stores what package lifecycle decides, and asks no node.
package records

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// Prefix and a sandbox's id are the path of its record.
const Prefix = fence.RecordsPrefix

// Row is a record with its place and index in Nomad.
type Row = nomadvar.Row[lifecycle.Record]

// Suspect returns, from memory, the record of a sandbox whose node is down. No node has confirmed that the sandbox
// is this tenant's, so use the record only for Record.Silence and for lifecycle.ForceEnd.
func (m *Mirror) Suspect(tenant, id string) (_ lifecycle.Record, found bool) {
	r, found := m.Get(tenant, id)
	if !found || r.Err != nil || !Living(r) || !r.Value.Suspect() {
		return lifecycle.Record{}, false
	}
	return *r.Value, true
}

// NoteDeadline copies a new deadline into a recoverable sandbox's record, since a recovery cannot ask the dead node for it.
func (m *Mirror) NoteDeadline(ctx context.Context, r lifecycle.Record, deadline time.Time) error {
	if r.Pool == "" || !r.Recoverable() {
		return nil
	}
	return m.Update(ctx, r.Tenant, r.ID, func(r *lifecycle.Record) { r.Deadline = deadline.UTC() })
}

// Living reports whether a record has not ended, and is stored where it says that it belongs.
func Living(r Row) bool {
	return r.Value.State() != lifecycle.Ended && Belongs(r)
}

// Belongs reports whether a record is stored under its own tenant and id. A tenant's administrator can forge others.
func Belongs(r Row) bool {
	return r.Value.Tenant == r.Tenant && r.Value.ID == r.Name
}

// Apply makes a transition by check-and-set, and returns the record as it then stands.
// If the record has moved on so that the change is refused, the error is nomadvar.ErrChanged.
func (m *Mirror) Apply(ctx context.Context, tenant, id string, change lifecycle.Change) (lifecycle.Record, error) {
	return m.amend(ctx, tenant, id, func(r *lifecycle.Record) (err error) {
		if *r, err = r.Apply(change, time.Now()); errors.Is(err, lifecycle.ErrRefused) {
			return nomadvar.ErrChanged
		}
		return err
	})
}

// IgnoreOvertaken drops the error of a change that came too late, because the record has moved on or the sandbox has ended.
func IgnoreOvertaken(err error) error {
	if fault.CodeOf(err) == fault.SandboxNotFound {
		return nil
	}
	return nomadvar.IgnoreChanged(err)
}

// Update changes what is no part of a record's phase, such as its policy. It is by check-and-set, so change may be called more than once.
func (m *Mirror) Update(ctx context.Context, tenant, id string, change func(*lifecycle.Record)) error {
	_, err := m.amend(ctx, tenant, id, func(r *lifecycle.Record) error {
		phase := r.Phase()
		if change(r); r.Phase() != phase {
			return fmt.Errorf("only a lifecycle.Change may take sandbox %s from phase %s to %s", id, phase, r.Phase())
		}
		return nil
	})
	return err
}

// amend is Update with a change that may refuse. It returns the record as it stands, refused or not.
func (m *Mirror) amend(ctx context.Context, tenant, id string, change func(*lifecycle.Record) error) (lifecycle.Record, error) {
	ctx, end := telemetry.Phase(ctx, "record")
	defer end(nil) // a refused change is no failure
	for {
		r, err := m.StoredRow(ctx, tenant, id)
		if err != nil {
			return lifecycle.Record{}, err
		}
		changed := *r.Value
		if err := change(&changed); err != nil {
			return *r.Value, err
		}
		r.Value = &changed
		if _, err := m.Save(ctx, r); !errors.Is(err, nomadvar.ErrChanged) {
			return changed, err
		}
	}
}

// Reload reads a record from Nomad, and not from memory.
func (m *Mirror) Reload(ctx context.Context, tenant, id string) (lifecycle.Record, error) {
	r, err := m.StoredRow(ctx, tenant, id)
	if err != nil {
		return lifecycle.Record{}, err
	}
	return *r.Value, nil
}

// StoredRow is Reload with the index that a check-and-set needs.
func (m *Mirror) StoredRow(ctx context.Context, tenant, id string) (Row, error) {
	if !snapshot.ValidSandbox(id) {
		return Row{}, lifecycle.NotFound(id)
	}
	r, err := m.Read(ctx, tenant, id)
	switch {
	case err != nil || r.Err != nil:
	case r.Index == 0:
		err = lifecycle.NotFound(id)
	case r.Value.State() == lifecycle.Ended:
		err = r.Value.ErrEnded()
	}
	return r, errors.Join(err, r.Err)
}

// UnusedHeaderSets returns those of ids that no living sandbox's record names. A record that cannot be read may name any.
func (m *Mirror) UnusedHeaderSets(ctx context.Context, tenant string, ids []string) ([]string, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	if _, err := m.Relists.Get(ctx); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(m.Unreadable(), func(r Row) bool { return r.Tenant == tenant }) {
		return nil, nil
	}
	unused := slices.Clone(ids)
	for _, r := range m.All() {
		if r.Tenant == tenant && r.Value.State() != lifecycle.Ended {
			unused = slices.DeleteFunc(unused, func(id string) bool { return slices.Contains(r.Value.Egress.HeaderSets, id) })
		}
	}
	return unused, nil
}

// Newest returns the newest form of a record that is in memory.
func (m *Mirror) Newest(r lifecycle.Record) lifecycle.Record {
	if known, _ := m.Get(r.Tenant, r.ID); known.Value != nil {
		return *known.Value
	}
	return r
}
