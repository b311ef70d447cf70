package e2e

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func TestSlowSharedTemplateFromARunningSandbox(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	operator, tenant := poolRigOn(t, stack.Shared(t)), newBuildRig(t)
	box := operator.stack.Sandbox(t, "--template", "slim", "--memory", "192M", "--env", "PRIVATE=of-the-create")
	box.Sh(t, "echo kept > note")
	build, _ := operator.build(model.BuildReady, "shared-notes", "--sandbox", box.ID, "--shared")
	box.Sh(t, "echo later > note")

	if got := tenant.stack.Must(t, "yurt", "run", "--template", "shared-notes", "--", "sh", "-c", "cat note; echo ${PRIVATE-unset}"); got != "kept\nunset" {
		t.Errorf("another tenant's sandbox has %q", got)
	}
	if seen, err := tenant.api.Build(tenant.ctx(), build.ID); err != nil || !seen.Shared || seen.Recipe != nil || seen.KeyID != "" {
		t.Errorf("another tenant sees %+v, %v", seen, err)
	}
	job := runJob(t, tenant.stack, "notes", "", nomadIdentity+shellConfig("cat note", `template = "shared-notes"`)+"resources {\ncpu = 100\nmemory = 192\n}")
	job.awaitLog(t, "stdout", "kept")
	job.await(t, "dead")

	// Anyone who can write to the store can seal a shared build that opens.
	store, err := snapshot.Open(t.Context(), filepath.Join(tenant.stack.DataDir, "store"))
	tenant.check(err)
	forger := store.Shared().NewKeyring().Lineage(snapshot.NoKey, snapshot.OpenCache(t.TempDir(), 0), box.ID, "forger")
	_, err = forger.Save(t.Context(), snapshot.Info{ID: build.ID, Kind: snapshot.Template}, nil)
	tenant.check(errors.Join(err, forger.Close(t.Context())))
	tenant.wantRefused("is not the one that was built", "create", "--template", "shared-notes")

	tenant.wantRefused("--operator-tenant", "template", "build", "shared-notes", "--from", "slim", "--shared")
	tenant.wantRefused("--operator-tenant", "template", "tag", "shared-notes", "mine")
	tenant.wantRefused("--operator-tenant", "template", "rm", "shared-notes", "--shared")
	operator.stack.Must(t, "yurt", "template", "rm", "shared-notes", "--shared")
	tenant.wantRefused("there is no template", "create", "--template", "shared-notes")
}

func TestSlowBuildCopiesIntoAnImageWithNoShell(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	r, registry := newBuildRig(t), serveRegistry(t, "builds.registry.test", "ada", "a-password")
	image := registry.Push(t, "scratch:1", shellLessImage(t))
	if result := r.stack.RunInput(t, strings.NewReader("a-password"), "yurt", "secret", "put", "login", "--host", "builds.registry.test", "--scheme", "basic", "--username", "ada"); result.Code != 0 {
		t.Fatal(result)
	}
	dir := r.buildContext("a", "1", "dir/sub/b", "2", "Dockerfile", "FROM "+image+`
COPY a renamed
COPY --chown=7:8 --chmod=600 dir /data
WORKDIR /data
COPY a sub
RUN ["/app/busybox", "cp", "/renamed", "ran"]
`)
	build, _ := r.build(model.BuildReady, "bare", dir, "--registry-secret", "login")
	got := r.stack.Must(t, "yurt", "run", "--template", "bare", "--", "/app/busybox", "stat", "-c", "%n %u:%g %a", "/renamed", "sub/b", "sub/a", "ran")
	if want := "/renamed 0:0 644\nsub/b 7:8 600\nsub/a 0:0 644\nran 0:0 644"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	// Neither the cache nor the stored image is a way round the login.
	if failed, _ := r.build(model.BuildFailed, "bare", dir); failed.Failure.Phase != "base" {
		t.Errorf("without the login: %+v", failed.Failure)
	}
	if again, _ := r.build(model.BuildReady, "saved", "--archive", saveImage(t, shellLessImage(t))); again.Image == "" || build.Image == "" {
		t.Errorf("the images are %q and %q", build.Image, again.Image)
	}
}

func TestSlowBuildThatDoesNotFinishLeavesTheTag(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	r := newPoolRig(t, stack.Options{Template: "slim"})
	r.runPool("size=0")
	box := r.stack.Sandbox(t)
	box.Sh(t, "echo kept > note")
	good, _ := r.build(model.BuildReady, "app", r.buildContext("Dockerfile", "FROM x\nRUN cp note copy"), "--sandbox", box.ID)
	box.Sh(t, "test ! -e copy")
	r.destroyAll()

	broken, log := r.build(model.BuildFailed, "app", "--from", "app", "--start", "echo no $(cat copy); exit 7", "--ready", "false")
	if broken.Failure.Phase != "finalize" || !strings.Contains(log, "no kept") {
		t.Errorf("a start command that fails gives %+v", broken.Failure)
	}
	r.wantRefused("there is no template", "create", "--template", broken.ID)

	other := r.clientOf(r.replica(), r.stack.Key)
	for want, interrupt := range map[string]func(id string){
		"cancelled": func(id string) { r.check(other.CancelBuild(r.ctx(), id)) },
		"has died":  func(string) { r.stack.Kill(t, stack.API) },
	} {
		id := r.startEndlessBuild(other)
		interrupt(id)
		if ended, err := other.FollowBuild(r.ctx(), id, func(model.BuildLogEntry) {}); err != nil || ended.Failure == nil || !strings.Contains(ended.Failure.Message, want) {
			t.Errorf("the build ended with %+v and %v, want %q", ended.Failure, err, want)
		}
	}
	if box := r.create(model.CreateRequest{Template: "app"}); box.Build != good.ID {
		t.Errorf("the tag leads to %s, want %s", box.Build, good.ID)
	}
}

// startEndlessBuild returns once another replica shows the output of its step.
func (r poolRig) startEndlessBuild(other *client.Client) string {
	step := model.Step{Run: &model.RunStep{Shell: "echo started; sleep 3600"}}
	build, err := r.api.StartBuild(r.ctx(), model.BuildRequest{Template: "app", Recipe: model.Recipe{Base: model.Base{Template: "app"}, Steps: []model.Step{step}}})
	r.check(err)
	stack.Eventually(r, "the step's output", func() error {
		log, err := other.BuildLog(r.ctx(), build.ID, 0)
		if err == nil && !slices.ContainsFunc(log.Entries, func(e model.BuildLogEntry) bool { return e.Output && e.Message == "started" }) {
			err = fmt.Errorf("the log is %v", log.Entries)
		}
		return err
	})
	if listed := r.listed(other); len(listed) > 0 {
		r.Errorf("a build's sandbox is listed: %q", listed)
	}
	return build.ID
}
