// Package chores is how any replica tells the leader that a tenant has deleted or retagged something.
package chores

import (
	"context"
	"errors"
	"log/slog"

	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/hexid"
)

// The path of a tenant's chore.
const (
	Prefix = "yurt/chores/"
	Name   = "collect"
)

// Chores is the requests that the leader has yet to take. It is safe for concurrent use.
type Chores struct {
	Table *nomadvar.Table[Chore]
	Log   *slog.Logger
}

// Chore is a Variable by which any replica asks the leader for a collection.
type Chore struct {
	// Nonce makes each write a change.
	Nonce string `json:"nonce"`
}

// CollectSoon asks the leader to free what a tenant has deleted. A lost request only delays that.
func (cs *Chores) CollectSoon(ctx context.Context, tenant string) {
	r, err := cs.Table.Read(ctx, tenant, Name)
	if err == nil {
		r.Value, r.Err = &Chore{Nonce: hexid.Random(8)}, nil
		_, err = cs.Table.Save(ctx, r)
	}
	if err != nil && !errors.Is(err, nomadvar.ErrChanged) {
		cs.Log.Warn("the keeper was not asked for a collection", "tenant", tenant, "error", err)
	}
}
