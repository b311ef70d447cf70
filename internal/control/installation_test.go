package control

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/installation"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

// installation is the world's, as a replica that has just started sees it.
func (w *world) installation() *installation.Installation {
	return &installation.Installation{Nomad: w.replica().Nomad, Namespace: w.name, Store: snapshot.New(w.store)}
}

// stranger is an installation on the world's store that has never run a sandbox. It has an API key in a tenant of the
// same name, and reads that namespace's Variables from another, as a second region would.
func (w *world) stranger() *installation.Installation {
	other := "t" + hexid.Random(4)
	must(server.root.Namespaces().Register(&nomad.Namespace{Name: other}, nil))(w)
	must(auth.CreateKey(w.Context(), server.root, other, "theirs"))(w)
	region := &http.Client{Transport: otherRegion{other}}
	client := must(nomad.NewClient(&nomad.Config{Address: server.address, SecretID: server.token, HttpClient: region}))(w)
	return &installation.Installation{Nomad: client, Namespace: w.name, Store: snapshot.New(w.store)}
}

type otherRegion struct{ namespace string }

func (o otherRegion) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	q := r.URL.Query()
	q.Set("namespace", o.namespace)
	r.URL.RawQuery = q.Encode()
	if r.Method == http.MethodPut { // Nomad takes a Variable's namespace from the body
		var v nomad.Variable
		if err := json.NewDecoder(r.Body).Decode(&v); err != nil {
			return nil, err
		}
		v.Namespace = o.namespace
		body, _ := json.Marshal(v)
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
	return http.DefaultTransport.RoundTrip(r)
}

func wantRefused(t *testing.T, i *installation.Installation) {
	t.Helper()
	wantFault(t, i.CheckOwner(t.Context()), fault.Forbidden, "yurt store take-over "+must(i.ID(t.Context()))(t))
}

func TestReplicasThatStartTogetherTakeAnEmptyStore(t *testing.T) {
	w := newWorld(t)
	w.store.Bucket = must(bucket.Open(t.Context(), t.TempDir()))(t)
	var replicas sync.WaitGroup
	for range 8 {
		i := w.installation()
		replicas.Go(func() {
			if err := i.CheckOwner(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	replicas.Wait()
	wantRefused(t, w.stranger())
	check(t, w.installation().CheckOwner(t.Context()))
}

func TestAnOutageDecidesNothingAboutAStore(t *testing.T) {
	w := newWorld(t)
	w.paused("work")
	w.store.down.Store(true)
	wantFault(t, w.installation().CheckOwner(t.Context()), fault.Unavailable, "store is not available")
	w.store.down.Store(false)

	line := &wire{mishap: mishap{write: 1, fatal: true}}
	cutOff := w.installation()
	cutOff.Nomad = w.replicaOn(line).Nomad
	line.writes.Store(1)
	wantFault(t, cutOff.CheckOwner(t.Context()), fault.Unavailable, "Nomad")
	if owner := must(cutOff.Store.Installation(t.Context()))(t); owner != "" {
		t.Errorf("the store was given to %s", owner)
	}
	line.writes.Store(0)
	check(t, cutOff.CheckOwner(t.Context()))
}

func TestAStoreWithoutAnIDGoesToWhoeverUsedIt(t *testing.T) {
	for name, use := range map[string]func(w *world){
		"a running sandbox": func(w *world) { w.create("work") },
		"a snapshot of a sandbox that has ended": func(w *world) {
			r, _ := w.rolling(1)
			c := w.replica()
			must(c.Records.Relists.Get(w.Context()))(w)
			check(w, newKeeper(c, nil).Publisher.Publish(w.Context()))
			must(server.root.Variables().Delete(records.Prefix+r.ID, nomadcall.Write(w.Context(), w.name)))(w)
		},
		"a template": func(w *world) {
			_, key, err := auth.IssueKey(w.Context(), server.root, w.name, auth.Key{})
			check(w, err)
			check(w, w.repo.Builds.PutRecord(w.Context(), snapshot.Record{ID: snapshot.NewBuildID(), KeyID: key.ID}))
		},
		"a warm slot": func(w *world) {
			must(nomadvar.Save(w.Context(), server.root, nomadvar.Path{Namespace: w.name, Name: auth.KeysPrefix + "old"}, 0, auth.Key{ID: "old", CreatedAt: time.Now().Add(-time.Hour)}))(w)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			wantRefused(t, w.installation())
			use(w)
			stranger := w.stranger()
			wantRefused(t, stranger)
			check(t, w.installation().CheckOwner(t.Context()))
			wantRefused(t, stranger)
		})
	}
}

func TestAnOwnerChangesNothingAfterATakeover(t *testing.T) {
	w := newWorld(t)
	ctx := t.Context()
	_, id := w.rolling(1)
	own, stranger := w.installation(), w.stranger()
	repo := snapshot.New(bucket.Guarded(w.store, own.CheckOwner)).Repository(w.name)
	build := snapshot.Record{ID: snapshot.NewBuildID(), Status: snapshot.Failed}
	check(t, repo.Builds.PutRecord(ctx, build))
	expire := func() error { return repo.Expire(ctx, time.Now().AddDate(1, 0, 0), nil) }

	check(t, stranger.Store.SetInstallation(ctx, must(stranger.ID(ctx))(t)))
	check(t, stranger.CheckOwner(ctx))
	wantFault(t, repo.Snapshots.Delete(ctx, id), fault.Forbidden, "another installation")
	wantFault(t, expire(), fault.Forbidden, "another installation")
	must(w.repo.Snapshots.Get(ctx, id))(t)
	if len(must(w.repo.Builds.Records(ctx))(t)) != 1 {
		t.Error("the former owner has expired a build")
	}

	check(t, own.Store.SetInstallation(ctx, must(own.ID(ctx))(t)))
	if check(t, expire()); len(must(w.repo.Builds.Records(ctx))(t)) != 0 {
		t.Error("the owner has not expired the build")
	}
}
