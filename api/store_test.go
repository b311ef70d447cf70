package api

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

func TestAReplicaRefusesAnotherInstallationsStore(t *testing.T) {
	const own, command = "00000000000000aa", "yurt store take-over 00000000000000aa"
	var down atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			http.Error(w, "No cluster leader", http.StatusInternalServerError)
			return
		}
		w.Header().Set("X-Nomad-Index", "1")
		w.Header().Set("X-Nomad-LastContact", "0")
		_, _ = io.WriteString(w, `{"ModifyIndex":1,"Items":{"version":"1","value":"{\"id\":\"`+own+`\"}"}}`)
	}))
	defer server.Close()
	config := Config{Store: t.TempDir(), Nomad: &nomad.Config{Address: server.URL}}
	client, err := newNomadClient(*config.Nomad)
	if err != nil {
		t.Fatal(err)
	}
	ctx, refuse := context.WithCancelCause(t.Context())
	open := func() (*snapshot.Store, error) {
		return openStore(ctx, config, client, tagindex.New(client, "default"), slog.New(slog.DiscardHandler), refuse)
	}
	wantRefusal := func(when string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), command) {
			t.Fatalf("%s: %v", when, err)
		}
	}

	store, err := open()
	if err != nil {
		t.Fatal(err)
	}
	if err := store.SetInstallation(ctx, "00000000000000bb"); err != nil {
		t.Fatal(err)
	}
	_, err = store.Repository("acme").Probe(ctx)
	wantRefusal("a write after a takeover", err)
	_, err = open()
	wantRefusal("a start after a takeover", err)

	down.Store(true)
	if store, err = open(); err != nil {
		t.Fatalf("a start while Nomad is down: %v", err)
	}
	if _, err = store.Repository("acme").Probe(ctx); err == nil {
		t.Error("a replica wrote to a store before it knew whose that is")
	}
	down.Store(false)
	<-ctx.Done()
	wantRefusal("once Nomad is back", context.Cause(ctx))
}
