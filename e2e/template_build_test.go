package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/egress/credential"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const perlServer = `use IO::Socket::INET;
my $server = IO::Socket::INET->new(LocalPort => 8000, Listen => 5, ReuseAddr => 1) or die $!;
while (my $client = $server->accept) {
	while (<$client>) { last if /^\r?$/ }
	open my $version, "<", "version";
	print $client "HTTP/1.0 200 OK\r\n\r\n$ENV{GREETING} ", <$version>;
	close $client;
}
`

// nomadIdentity lets the node look up a job's template.
const nomadIdentity = "identity {\nfile = true\n}\n"

// fourSteps lacks its last line.
const fourSteps = `FROM slim
ENV GREETING=hello
WORKDIR /srv/app
COPY server.pl .
RUN curl -fsS -H "Authorization: Bearer $API_KEY" -o fetched https://build.credential.test/ && echo has-$(echo fetched)
`

// The life of one template, in order.
func TestTemplateIsBuiltRebuiltAndRolled(t *testing.T) {
	t.Parallel()
	r, site := newBuildRig(t), new(mirror)
	stack.Net(t).Serve(t, site, "build.credential.test")
	token := storeSecret(t, r.stack, "token", "--host", "build.credential.test")
	build := func(status, lastLine string) (model.Build, string) {
		t.Helper()
		return r.build(status, "web", r.buildContext("Dockerfile", fourSteps+lastLine, "server.pl", perlServer), "--from", "slim",
			"--credential", "build.credential.test=token,env=API_KEY", "--start", "perl server.pl", "--ready", "curl -fs localhost:8000")
	}
	wantServes := func(request model.CreateRequest, build model.Build, memory int, page string) model.Sandbox {
		t.Helper()
		box := r.create(request)
		if got := r.page(box.ID); got != page || box.Template != "web" || box.Build != build.ID || box.MemoryMB != memory {
			t.Errorf("%+v serves %q, and should serve %q from %s with %d MiB", box, got, page, build.ID, memory)
		}
		return box
	}

	one, log := build(model.BuildReady, "RUN echo one > version")
	if got := site.only(t).Header.Get("Authorization"); got != "Bearer "+token || !strings.Contains(log, "| has-fetched") {
		t.Errorf("the server got %q, and the log is %s", got, log)
	}
	if snapshots := r.stack.Must(t, "yurt", "snapshot", "list", "--json"); strings.Contains(snapshots, `"id"`) {
		t.Errorf("the cache shows as snapshots: %s", snapshots)
	}

	// The server is up straight after a create, and nothing of the credential is left.
	box := wantServes(model.CreateRequest{Template: "web"}, one, 192, "hello one")
	left := r.output(box.ID, "sh", "-c", "env; cat fetched /proc/$(pgrep -o perl)/environ")
	if strings.Contains(left, token) || strings.Contains(left, credential.Placeholder("token")) || strings.Contains(left, "API_KEY") || len(box.Egress.Credentials) > 0 {
		t.Errorf("the sandbox has the policy %+v, and %q", box.Egress, left)
	}
	r.wantRefused("is used by sandbox "+box.ID, "template", "rm", "web")
	r.destroyAll()

	// A pool in another size rolls to a build that ran only the changed step.
	r.runPool("name=web", "template=web", "memory=256", "size=2")
	r.awaitRolled("web", one.ID, 2)
	fewest := r.watchSlots("web")
	two, log := build(model.BuildReady, "RUN echo two > version")
	if two.Steps != 5 || two.CachedSteps != 4 || strings.Contains(log, "| has-fetched") || len(site.take()) > 0 {
		t.Errorf("%d of %d steps were cached, and the log is %s", two.CachedSteps, two.Steps, log)
	}
	meanwhile := r.create(model.CreateRequest{Template: "web"})
	if page := r.page(meanwhile.ID); !meanwhile.Start.Warm || page != map[string]string{one.ID: "hello one", two.ID: "hello two"}[meanwhile.Build] {
		t.Errorf("during the roll a create gave %+v of %s, which serves %q", meanwhile.Start, meanwhile.Build, page)
	}
	r.awaitRolled("web", two.ID, 2)
	if got := fewest(); got != 2 {
		t.Errorf("the pool of 2 was down to %d slots", got)
	}
	r.destroyAll()

	// A tag that is rolled back in the store moves neither for a job nor, below, for a create.
	store, err := snapshot.Open(t.Context(), filepath.Join(r.stack.DataDir, "store"))
	r.check(err)
	r.check(store.Repository(r.stack.Tenant).Builds.CopyTag(t.Context(), snapshot.Tag{Template: "web", Tag: "latest", Build: one.ID}))
	job := runJob(t, r.stack, "web-job", "", nomadIdentity+snapshotIdentity+
		shellConfig("cat /srv/app/version", fmt.Sprintf("template = \"web\"\ndisk_mb = %d", meanwhile.DiskMB))+"resources {\ncpu = 100\nmemory = 256\n}")
	if got := job.awaitLog(t, "stdout", "\n"); got != "two\n" {
		t.Errorf("the job has version %q", got)
	}
	job.await(t, "dead")
	if got := r.stack.Must(t, "yurt", "store", "adopt-templates", "--dry-run", "--tenant", r.stack.Tenant); !strings.HasSuffix(got, one.ID+", in place of "+two.ID) {
		t.Errorf("the dry run prints %q", got)
	}

	// A failure changes nothing, and the earlier build is still there by its id.
	failed, _ := build(model.BuildFailed, "RUN echo out of $(echo cheese) >&2; exit 3")
	if f := failed.Failure; f.Step != 5 || !strings.Contains(f.Message, "RUN echo out") || !strings.Contains(f.Message, "status 3") || !slices.Equal(f.Output, []string{"out of cheese"}) {
		t.Errorf("the failure is %+v", f)
	}
	wantServes(model.CreateRequest{Template: "web:latest"}, two, 256, "hello two")
	wantServes(model.CreateRequest{Template: one.ID, MemoryMB: 256}, one, 256, "hello one")
	r.destroyAll()
	r.wantNotStored(token, "IO::Socket::INET", "GREETING", "out of cheese")

	// The cache is no way round a secret that is gone.
	r.stack.Must(t, "yurt", "secret", "rm", "token")
	if _, log := build(model.BuildFailed, "RUN echo two > version"); !strings.Contains(log, `secret "token" does not exist`) {
		t.Errorf("the log is %s", log)
	}

	r.wantRefused(`is used by pool "web"`, "template", "rm", "web:latest")
	r.stack.Must(t, "nomad", "job", "stop", "-detach", "web")
	r.stack.Must(t, "yurt", "template", "rm", "web")
	for _, gone := range []string{"web", one.ID} {
		r.wantRefused("there is no template", "create", "--template", gone)
	}
}
