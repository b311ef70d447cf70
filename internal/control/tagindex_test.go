package control

import (
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
	"github.com/yurt-sandbox/yurt/jobs"
)

// indexWorld has a store as the first release left it: the tenant's web:latest, an older build of that, and a shared web and tools.
type indexWorld struct {
	*world
	api                *Plane
	old, own, sharedID string
}

func newIndexWorld(t *testing.T) *indexWorld {
	w := &indexWorld{world: newWorld(t)}
	must(server.root.Variables().Delete("yurt/shared-templates/adopted", nomadcall.Write(t.Context(), w.name)))(t)
	w.api = w.replica()
	w.old, w.own = w.storeBuild(false, snapshot.NewBuildID()), w.storeBuild(false, snapshot.NewBuildID())
	w.sharedID = w.storeBuild(true, snapshot.NewBuildID())
	w.copyTag(false, "web", w.own)
	w.copyTag(true, "web", w.sharedID)
	w.copyTag(true, "tools.v2", w.sharedID)
	return w
}

func (w *indexWorld) repoOf(shared bool) *snapshot.Repository {
	if shared {
		return w.api.Store.Shared()
	}
	return w.repo
}

func (w *indexWorld) lineage(shared bool) *snapshot.Lineage {
	var key snapshot.Wrapper = plainKey{}
	if shared {
		key = snapshot.NoKey
	}
	return w.repoOf(shared).NewKeyring().Lineage(key, snapshot.OpenCache(w.TempDir(), 0), "i"+hexid.Random(10), "vm")
}

func (w *indexWorld) storeBuild(shared bool, id string) string {
	must(w.lineage(shared).Save(w.Context(), snapshot.Info{ID: id, Kind: snapshot.Template, Time: time.Now()}, nil))(w)
	check(w, w.repoOf(shared).Builds.PutRecord(w.Context(), snapshot.Record{ID: id, Template: "web", Tags: []string{"latest"}, Status: snapshot.Ready}))
	return id
}

func (w *indexWorld) copyTag(shared bool, name, build string) {
	check(w, w.repoOf(shared).Builds.CopyTag(w.Context(), snapshot.Tag{Template: name, Tag: "latest", Build: build}))
}

// start is what each new replica does.
func (w *indexWorld) start() {
	w.api = w.replica()
	check(w, w.api.Index.AdoptOnce(w.Context(), w.api.Store, slog.New(slog.DiscardHandler)))
}

// nodeWith returns a client with the rights of a sandbox's identity, under some of its policies.
func (w *indexWorld) nodeWith(policies ...string) *nomad.Client {
	var names []string
	for _, rules := range policies {
		names = append(names, "p"+hexid.Random(4))
		must(server.root.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: names[len(names)-1], Rules: strings.ReplaceAll(rules, `"default"`, `"`+w.name+`"`)}, nil))(w)
	}
	token, _, err := server.root.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: names}, nil)
	check(w, err)
	return must(nomad.NewClient(&nomad.Config{Address: server.address, SecretID: token.SecretID}))(w)
}

// want checks what a reference gives the API, and a node that starts a plain job: a build's id, or an error's text.
func (w *indexWorld) want(ref, ofAPI, ofNode string) {
	w.Helper()
	r, _, err := w.api.Templates.Build(w.Context(), w.name, ref)
	if err == nil && r.ID != ofAPI || err != nil && (snapshot.IsBuild(ofAPI) || !strings.Contains(err.Error(), ofAPI)) {
		w.Errorf("for %s the API gets %q, %v; want %s", ref, r.ID, err, ofAPI)
	}
	found, err := must(tagindex.Find(w.Context(), w.nodeWith(jobs.SandboxPolicy, jobs.SandboxSharedPolicy)))(w).Locate(w.Context(), w.name, ref)
	if err == nil {
		_, err = w.lineage(found.Shared).LoadBuild(w.Context(), found)
	}
	if err == nil && found.Build != ofNode || err != nil && (snapshot.IsBuild(ofNode) || !strings.Contains(err.Error(), ofNode)) {
		w.Errorf("for %s a node gets %q, %v; want %s", ref, found.Build, err, ofNode)
	}
}

func (w *indexWorld) wantBoth(ref, want string) { w.Helper(); w.want(ref, want, want) }

func TestTheTemplatesOfTheFirstReleaseAreAdopted(t *testing.T) {
	w := newIndexWorld(t)
	_, _, err := w.api.Templates.Build(t.Context(), w.name, "web")
	wantFault(t, err, fault.Unavailable, "has not yet taken")
	stranger := w.api.Store.Repository("unserved")
	check(t, stranger.Builds.PutRecord(t.Context(), snapshot.Record{ID: snapshot.NewBuildID(), Status: snapshot.Waiting}))

	w.start()
	for ref, want := range map[string]string{
		"web": w.own, w.old: w.old, "tools.v2": w.sharedID, w.sharedID: w.sharedID,
		"web:beta": "has no tag beta; it has latest", "we": "there is no template", "../web": "there is no template",
	} {
		w.wantBoth(ref, want)
	}
	_, err = tagindex.Find(t.Context(), w.nodeWith(jobs.SandboxPolicy))
	wantFault(t, err, fault.Unavailable, "yurt install --update")

	longest := snapshot.Tag{Template: strings.Repeat("n", 63), Tag: strings.Repeat("t", 63), Build: w.sharedID}
	check(t, w.api.Index.Of(w.name, true).SetTag(t.Context(), longest))
	w.wantBoth(longest.Template+":"+longest.Tag, w.sharedID)
}

func TestAWriterOfTheStoreCannotChangeWhatANameStarts(t *testing.T) {
	const missing, changed = "missing from the store", "was changed in the store"
	for name, tamper := range map[string]func(w *indexWorld) (ref, ofAPI, ofNode string){
		"roll a tag back": func(w *indexWorld) (string, string, string) {
			w.copyTag(false, "web", w.old)
			return "web", w.own, w.own
		},
		"redirect a shared tag": func(w *indexWorld) (string, string, string) {
			w.copyTag(true, "tools.v2", w.storeBuild(true, snapshot.NewBuildID()))
			return "tools.v2", w.sharedID, w.sharedID
		},
		"hide a shared template": func(w *indexWorld) (string, string, string) {
			w.copyTag(false, "tools.v2", w.old)
			return "tools.v2", w.sharedID, w.sharedID
		},
		"delete a tag": func(w *indexWorld) (string, string, string) {
			check(w, w.repo.Builds.RemoveTag(w.Context(), "web", "latest"))
			return "web", w.own, w.own
		},
		"replace a shared build": func(w *indexWorld) (string, string, string) {
			check(w, w.repoOf(true).Builds.Delete(w.Context(), w.sharedID))
			return "tools.v2", w.storeBuild(true, w.sharedID), "is not the one that was built"
		},
		"put a shared build in place of the tenant's": func(w *indexWorld) (string, string, string) {
			check(w, w.repo.Builds.Remove(w.Context(), w.own))
			w.storeBuild(true, w.own)
			_, _, err := w.api.Templates.Build(w.Context(), w.name, "web")
			wantFault(w.T, err, fault.SnapshotDamaged, missing)
			return "web", missing, missing
		},
		"add a shared build": func(w *indexWorld) (string, string, string) {
			return w.storeBuild(true, snapshot.NewBuildID()), "there is no template", "there is no template"
		},
		"give a build to another template": func(w *indexWorld) (string, string, string) {
			check(w, w.repo.Builds.PutRecord(w.Context(), snapshot.Record{ID: w.old, Template: "prod", Tags: []string{"latest"}, Status: snapshot.Ready}))
			return w.old, changed, w.old
		},
		"swap a record": func(w *indexWorld) (string, string, string) {
			object := must(w.store.Get(w.Context(), w.name+"/builds/"+w.old))(w)
			defer object.Close()
			check(w, w.store.Put(w.Context(), w.name+"/builds/"+w.own, must(io.ReadAll(object))(w)))
			return "web", "another build's record", w.own
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newIndexWorld(t)
			w.start()
			ref, ofAPI, ofNode := tamper(w)
			w.start() // which must not adopt again
			w.want(ref, ofAPI, ofNode)
		})
	}
}

func TestAnOperatorBringsBackTheTemplatesThatNomadForgot(t *testing.T) {
	w := newIndexWorld(t)
	w.start()
	newer := w.storeBuild(false, snapshot.NewBuildID())
	w.copyTag(false, "web", newer)
	check(t, w.repoOf(true).Builds.RemoveTag(t.Context(), "tools.v2", "latest"))
	check(t, w.repoOf(true).Builds.Delete(t.Context(), w.sharedID))
	w.storeBuild(true, w.sharedID)

	operator := tagindex.New(w.nodeWith(jobs.OperatorPolicy, jobs.TenantOperatorPolicy), w.name)
	var done []string
	for _, shared := range []bool{false, true, false, true} {
		for _, change := range must(operator.Of(w.name, shared).Changes(t.Context(), w.repoOf(shared)))(t) {
			check(t, change.Apply(t.Context()))
			done = append(done, change.Text)
		}
	}
	want := fmt.Sprintf("%s is a build of web; web:latest leads to %[1]s, in place of %s; tools.v2:latest is removed", newer, w.own)
	if got := strings.Join(done, "; "); got != want {
		t.Errorf("the changes were %q, want %q", got, want)
	}
	w.wantBoth("web", newer)
	w.wantBoth("tools.v2", "there is no template")
	w.want(w.sharedID, w.sharedID, "is not the one that was built")
}

func TestABuildExpiresByTheTagsInNomad(t *testing.T) {
	w := newIndexWorld(t)
	w.start()
	check(t, w.repo.Builds.RemoveTag(t.Context(), "web", "latest"))
	later := time.Now().Add(3 * snapshot.KeepUnused)
	check(t, newKeeper(w.api, nil).Collector.ExpireRepo(t.Context(), w.api.Index.Of(w.name, false), w.repo, later, map[string]bool{}))
	w.wantBoth("web", w.own)
	w.wantBoth(w.old, "there is no template")
}

func TestSpentTicketsAreForgottenOnceNoUploadCanUseThem(t *testing.T) {
	n := newTenancy(t)
	c := n.replica()
	use := func(expires time.Time) error {
		return c.Builds.Ticket(n.name, "ticket", expires).Use(t.Context(), strings.NewReader("x"), func(content io.Reader) error {
			_, err := io.ReadAll(content)
			return err
		})
	}
	check(t, use(time.Now()))
	check(t, build.SweepTickets(t.Context(), c.Nomad, time.Now().Add(time.Hour+build.FinishUploadWithin)))
	wantFault(t, use(time.Now()), fault.Unauthenticated, "has been used")

	check(t, build.SweepTickets(t.Context(), c.Nomad, time.Now().Add(2*build.RememberTickets)))
	wantFault(t, use(time.Now().Add(-build.RememberTickets)), fault.Unauthenticated, "has expired")
	check(t, use(time.Now()))
}

func TestAWriterOfTheStoreCannotChangeWhatASnapshotsNameStarts(t *testing.T) {
	w := newIndexWorld(t)
	ctx, caller := t.Context(), auth.System(w.name)
	save := func() string {
		return must(w.lineage(false).Save(ctx, snapshot.Info{Kind: snapshot.Manual, Kept: true, Time: time.Now()}, nil))(t).ID
	}
	good, evil := save(), save()
	check(t, w.repo.Snapshots.SetName(ctx, "app/v1:good", good)) // as the first release did
	w.start()
	check(t, w.repo.Snapshots.SetName(ctx, "app/v1:good", evil))
	check(t, w.repo.Snapshots.SetName(ctx, "web", evil))

	ofNode := must(tagindex.Find(ctx, w.nodeWith(jobs.SandboxPolicy, jobs.SandboxSharedPolicy)))(t).NamesOf(w.name)
	found := must(w.api.Snapshots.Get(ctx, caller, "app/v1:good"))(t)
	if id := must(ofNode.Resolve(ctx, "app/v1:good"))(t); found.ID != good || id != good || !slices.Equal(found.Names, []string{"app/v1:good"}) {
		t.Errorf("the name leads the API to %s with the names %q, and a node to %s; want %s", found.ID, found.Names, id, good)
	}
	_, err := w.api.Snapshots.Get(ctx, caller, "web")
	wantFault(t, err, fault.SnapshotNotFound, `no snapshot "web"`)

	check(t, w.api.Snapshots.Delete(ctx, caller, "app/v1:good"))
	if left := must(w.api.Index.NamesOf(w.name).ByID(ctx))(t); len(left) > 0 {
		t.Errorf("the deleted snapshot left %v", left)
	}
}
