package build

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func TestABuildStartsOnlyAsItWasAskedFor(t *testing.T) {
	for name, c := range map[string]struct {
		// tamper returns the repository on which it leaves the record.
		tamper func(r *snapshot.Record) (shared bool)
		want   string
	}{
		"template":   {func(r *snapshot.Record) bool { r.Template = "prod"; return false }, "was changed in the store"},
		"tags":       {func(r *snapshot.Record) bool { r.Tags = []string{"latest"}; return false }, "was changed in the store"},
		"repository": {func(*snapshot.Record) bool { return true }, "Nomad has none"},
		"status":     {nil, "has been started before"},
	} {
		t.Run(name, func(t *testing.T) {
			s, store := storeOnly(t)
			ctx := t.Context()
			s.OperatorTenant = ada.Tenant
			asked, err := s.NewBuild(ctx, ada, Request{Template: "web:test"})
			if err != nil {
				t.Fatal(err)
			}
			begin := func() error {
				found, repo, err := s.findBuild(ctx, ada, asked.ID)
				safe, failure := s.Safes.On(ctx, ada, repo)
				if err = errors.Join(err, failure); err != nil {
					t.Fatal(err)
				}
				b := &builder{saving: semaphore.NewWeighted(1), service: s, caller: ada, repo: repo, safe: safe, scope: s.Index.Of(ada.Tenant, found.Shared), record: found.Record}
				return b.begin(ctx, nil)
			}
			r, repo := asked.Record, store.Repository(ada.Tenant)
			if c.tamper == nil {
				err = begin()
			} else if c.tamper(&r) {
				err, repo = repo.Builds.Remove(ctx, r.ID), store.Shared()
			}
			if err = errors.Join(err, repo.Builds.PutRecord(ctx, r)); err != nil {
				t.Fatal(err)
			}
			if err := begin(); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}
