package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func init() { stack.NeedsImage("docker", "TestSlowDockerTemplate", "TestSlowExampleCompose") }

// curlImage is glibcImage with the host's curl, and a bundle that has none of the CAs at hand.
func curlImage(t *testing.T) v1.Image {
	curl := hostProgram(t, "/usr/bin/curl")
	entries := append(glibcEntries(t), hostFile(t, "usr/bin/curl", curl), textEntry("etc/ssl/certs/ca-certificates.crt", 0o644, "# the image's own\n"))
	for _, library := range libraryPath.FindAllString(hostOutput(t, "ldd", curl), -1) {
		entries = append(entries, hostFile(t, library, library))
	}
	return imageOf(t, v1.Config{}, entries)
}

func TestSlowDockerTemplate(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	r := newBuildRig(t)
	image := serveRegistry(t, "registry.docker.test", "", "").Push(t, "curl", curlImage(t))
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "verified") }), "site.docker.test")
	m := newMachine(t, r.stack, "--template", "docker", "--memory", "512M", "--allow", "*.docker.test", "--inspect")

	// A build reaches an inspected host, can replace its bundle, and keeps nothing of the CA.
	m.sh(`mkdir app; cd app; cat >Dockerfile <<-EOF
		FROM ` + image + `
		RUN curl -fsS https://site.docker.test >fetched && cd /etc/ssl/certs && cp ca-certificates.crt new && mv new ca-certificates.crt && rm /usr/bin/vi
		EOF
		docker build -t app .`)
	m.expect(`docker run -d --name app app sleep 10000 >/dev/null
		docker exec app sh -c 'cat fetched /etc/ssl/certs/ca-certificates.crt; curl -fsS https://site.docker.test; curl -fsS http://other.example.com || echo refused'`,
		"verified\n# the image's own\nverified\nrefused")
	m.expect(`docker inspect -f '{{.Config.Env}}' app | grep -c yurt || true`, "0")

	// The agent sees the real cgroups. It limits and freezes the one called user.
	cgroup := r.stack.Must(t, "yurt", "cp", m.id+":/proc/"+m.sh(`docker inspect -f '{{.State.Pid}}' app`)+"/cgroup", "-")
	if !strings.HasPrefix(cgroup, "0::/user/docker/") {
		t.Errorf("the container's cgroup is %q", cgroup)
	}
	m.expect(`docker exec app tail /dev/zero || echo $?`, "137")
	m.fork().expect(`docker exec app curl -fsS https://site.docker.test`, "verified")

	// A template keeps the images, with what their layers delete. This one takes the built-in one's place.
	r.build(model.BuildReady, "docker", "--sandbox", m.id)
	newMachine(t, r.stack, "--template", "docker").expect(`docker run app sh -c 'cat fetched; test -e /usr/bin/vi || echo deleted'`, "verified\ndeleted")
}

var dockerDebs = fetchFor("docker", debsOnto("base", "docker.io", "docker-cli"), "TestSlowInstallDocker")

func TestSlowInstallDocker(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	m := newMachine(t, stack.Shared(t), "--template", "base", "--memory", "512M", "--allow", "debs.docker.test")
	m.expect(`command -v runc || echo none`, "none")
	m.sh(dockerDebs.serveDebs(t, "debs.docker.test"))
	m.sh(`sudo apt-get -qq install --no-install-recommends docker.io docker-cli`)
	// dockerd would start containerd itself, but an emulated guest can miss the 15 seconds that it allows.
	m.sh(`sudo containerd 2>containerd.log & until [ -S /run/containerd/containerd.sock ]; do kill -0 $!; sleep 1; done`)
	m.sh(`sudo dockerd >dockerd.log 2>&1 & until sudo docker info; do kill -0 $! || { cat dockerd.log >&2; exit 1; }; sleep 1; done`)
	m.expect(`tar -ch -C / $(ldd /usr/bin/ip | grep -o '/[^ ]*') /usr/bin/ip 2>/dev/null | sudo docker import - ip >/dev/null
		sudo docker info -f '{{.Driver}}'; sudo docker run ip /usr/bin/ip route show default`, "overlay2\ndefault via 172.17.0.1 dev eth0 ")
}

// composeImages stands in for both of the example's images. PostgreSQL needs LLVM only to compile queries.
var composeImages = fetchFor("compose",
	debianWith(`cd "$1"; rm -r usr/lib/*/libLLVM* usr/lib/*/libz3* usr/lib/*/perl usr/share/i18n usr/share/perl var/lib/postgresql/*`, "postgresql-17", "python3-pip", "python3-psycopg"),
	"TestSlowExampleCompose")

// startPostgres does what the entrypoint of Docker Hub's image does for the example.
const startPostgres = `export PGDATA=/var/lib/postgresql/data; echo "$POSTGRES_PASSWORD" | initdb --no-sync -E UTF8 --auth-host=scram-sha-256 --pwfile=/dev/stdin &&
echo host all all all scram-sha-256 >>$PGDATA/pg_hba.conf && exec postgres -h '*' -c jit=off`

func TestSlowExampleCompose(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	r, hub := newBuildRig(t), serveRegistry(t, "registry-1.docker.io", "", "")
	env := []string{"PATH=/usr/lib/postgresql/17/bin:/usr/bin", "PIP_BREAK_SYSTEM_PACKAGES=1", "PIP_NO_DEPS=1"}
	hub.Push(t, "library/python:3.13-slim", composeImages.image(t, v1.Config{Env: env}))
	hub.Push(t, "library/postgres:17", composeImages.image(t, v1.Config{Env: env, User: "postgres", Cmd: []string{"sh", "-c", startPostgres}},
		dirEntry("run/postgresql", 0o1777)))

	// Only the gateway trusts the CA of this Docker Hub.
	example := r.stack.Command(t, stack.RepoPath("examples", "compose", "migrate-in-forks"), "--inspect")
	result := stack.Capture(t, example)
	want := "add_email.sql: [{\"name\": \"Ada\", \"email\": null}]\nrename_name.sql: [{\"full_name\": \"Ada\"}]\nthe original: [{\"name\": \"Ada\"}]\n"
	if result.Code != 0 || result.Stdout != want {
		t.Errorf("%s\nwant %q", result, want)
	}
}
