package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// rememberingServer looks a name up and connects to it once, before the snapshot. It tells each client how both have fared since.
const rememberingServer = `use IO::Socket::INET;
my $address = inet_ntoa(scalar gethostbyname "plain.start.test");
my $held = IO::Socket::INET->new("$address:80") or die $!;
print $held "GET /held HTTP/1.1\r\nHost: plain.start.test\r\n\r\n";
sysread $held, my $reply, 4096;
open my $state, "-|", "grep -c '^ *[0-9]*: [0-9A-F:]* [0-9A-F]*:0050 01' /proc/net/tcp";
my $before = <$state> + 0;
my $server = IO::Socket::INET->new(LocalPort => 8000, Listen => 5, ReuseAddr => 1) or die $!;
while (my $client = $server->accept) {
	while (<$client>) { last if /^\r?$/ }
	print $client "HTTP/1.0 200 OK\r\n\r\n$before $address";
	close $client;
}
`

func TestSlowStartCommandHasTheBuildsNetwork(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	r, site := newBuildRig(t), new(mirror)
	stack.Net(t).Serve(t, site, "secret.start.test")
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host) }), "plain.start.test", "other.start.test")
	token := storeSecret(t, r.stack, "token", "--host", "secret.start.test")

	const start = `curl -fsS -o fetched https://secret.start.test/ && ! curl -s http://other.start.test/ && exec perl server.pl`
	r.build(model.BuildReady, "online", r.buildContext("Dockerfile", "FROM slim\nCOPY server.pl .", "server.pl", rememberingServer), "--from", "slim",
		"--allow", "plain.start.test", "--credential", "secret.start.test=token,env=API_KEY", "--start", start, "--ready", "curl -fs localhost:8000")
	if got := site.only(t).Header.Get("Authorization"); got != "Bearer "+token {
		t.Errorf("the start command's request had %q", got)
	}

	box := r.stack.Sandbox(t, "--template", "online", "--allow", "*.start.test", "--inspect")
	held, address, _ := strings.Cut(r.page(box.ID), " ")
	// The address that the server remembers still leads to its name, though another name is looked up first. The CA also reaches sudo.
	got := box.Sh(t, fmt.Sprintf(`curl -fsS https://other.start.test/; echo; curl -fsS -H 'Host: plain.start.test' http://%s/; echo
		ss -Htn state established state close-wait dport = :80 | wc -l; sudo printenv SSL_CERT_FILE`, address))
	if want := "other.start.test\nplain.start.test\n0\n/etc/ssl/certs/ca-certificates.crt"; got != want || held != "1" {
		t.Errorf("the server held %s connections, and the sandbox printed %q, want %q", held, got, want)
	}
	if left := box.Sh(t, "env; cat fetched /proc/$(pgrep -o perl)/environ"); strings.Contains(left, token) || strings.Contains(left, "API_KEY") {
		t.Errorf("the sandbox has %q", left)
	}
	if log := r.stack.Must(t, "yurt", "egress", "log", box.ID); strings.Contains(log, "secret.start.test") || len(site.take()) > 0 {
		t.Errorf("the sandbox has the boot's requests, or made its own:\n%s", log)
	}
	r.destroyAll()

	// A pool that does not allow the host boots the build for itself, and says what it refused.
	r.runPool("name=narrow", "template=online", "size=0", `allow=["plain.start.test"]`)
	r.wantRefused("the gateway refused secret.start.test", "create", "--pool", "narrow")
	if sent := site.take(); len(sent) > 0 {
		t.Errorf("%d requests passed the pool's policy", len(sent))
	}
}

func TestSlowSharedTemplatesStartCommandGetsNoCredential(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	operator, tenant, site := poolRigOn(t, stack.Shared(t)), newBuildRig(t), new(mirror)
	stack.Net(t).Serve(t, site, "shared.start.test")
	for _, r := range []poolRig{operator, tenant} {
		storeSecret(t, r.stack, "shared-start", "--host", "shared.start.test")
	}
	box := operator.stack.Sandbox(t, "--template", "slim", "--memory", "192M")
	// A sandbox's own programs get no network unless the build asks for one.
	if failed, _ := operator.build(model.BuildFailed, "unasked", "--sandbox", box.ID, "--start", "curl -fsS -m 5 http://shared.start.test/", "--ready", "false"); len(site.take()) > 0 {
		t.Errorf("its start command reached a host: %+v", failed.Failure)
	}
	_, log := operator.build(model.BuildReady, "shared-online", "--sandbox", box.ID, "--shared",
		"--inspect", "--allow", "shared.start.test", "--credential", "shared.start.test=shared-start",
		"--start", "curl -fsS -o fetched https://shared.start.test/ && touch done", "--ready", "test -e done")
	if got := site.only(t).Header.Get("Authorization"); got != "" || !strings.Contains(log, "get none of the build's credentials") {
		t.Errorf("the operator's boot sent %q, and the log is %s", got, log)
	}
	tenant.stack.Must(t, "yurt", "run", "--template", "shared-online", "--", "test", "-s", "fetched")
	if got := site.only(t).Header.Get("Authorization"); got != "" {
		t.Errorf("the tenant's boot sent %q", got)
	}
	operator.stack.Must(t, "yurt", "template", "rm", "shared-online", "--shared")
}
