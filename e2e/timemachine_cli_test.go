package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// workTree is a project, and a server that runs from it and counts its requests in memory.
const workTree = `
mkdir -p work/src && cd work && echo original > src/main.txt
cat > server.pl <<'END'
use IO::Socket::INET;
my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 5) or die;
exit if fork;
while (my $client = $server->accept) {
    while (<$client>) { last if /^\r?$/ }
    open my $file, "<", "src/main.txt";
    print $client "HTTP/1.0 200 OK\r\n\r\nrequest ", ++$count, ": ", <$file>;
}
END
perl server.pl > /dev/null 2>&1`

func wantMatch(t *testing.T, text, pattern string) []string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("nothing matches %s in:\n%s", pattern, text)
	}
	return match
}

func TestCLIRewindBringsBackFilesAndServer(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	var charges atomic.Int32
	stack.Net(t).Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { charges.Add(1) }), "pay.rewind.test")
	box, api := s.Sandbox(t), newV1Caller(t, s)
	yurt := func(args ...string) string { t.Helper(); return s.Must(t, "yurt", args...) }
	page := "GET /v1/sandboxes/" + box.ID + "/ports/8000/"
	box.Sh(t, workTree+"\necho one > ~/notes; curl -fsS http://pay.rewind.test/before")
	api.want(t, 200, "request 1: original", page, "")

	step := s.Run(t, "yurt", "exec", "--checkpoint", box.ID, "--", "bash", "-c",
		`pkill -x perl; rm -rf work; echo two > notes; touch $'odd\n\e[2J\xff'; curl -fsSd x http://pay.rewind.test/charge; exit 3`)
	if step.Code != 3 || charges.Load() != 2 {
		t.Fatalf("the step made %d requests: %s", charges.Load()-1, step)
	}
	checkpoint := wantMatch(t, step.Stderr, `^yurt: to undo this step: yurt rewind `+box.ID+` --to (\S+)\n$`)[1]
	api.want(t, 502, "port_closed", page, "")

	rewound := yurt("rewind", box.ID, "--to", checkpoint)
	t.Log(rewound)
	undo := wantMatch(t, rewound, `(?m)^To undo: yurt rewind `+box.ID+` --to (\S+)$`)[1]
	wantMatch(t, rewound, `(?s)cannot be taken back.*POST pay\.rewind\.test:80/charge`)
	if strings.Contains(rewound, "/before") {
		t.Error("it lists a request from before the snapshot")
	}
	api.want(t, 200, "request 2: original", page, "")
	if got := box.Sh(t, "cat notes; ls work"); got != "one\nserver.pl\nsrc" {
		t.Errorf("after the rewind the files are %q", got)
	}

	history := yurt("history", box.ID)
	t.Log("\n" + history)
	wantMatch(t, history, fmt.Sprintf(`\no %s .* checkpoint .*\n├─o %s .* undo .*\n@ now \(running\)$`, checkpoint, undo))

	// A time leads to the last snapshot before it, which here undoes the rewind.
	left := v1Decode[model.Snapshot](t, api.want(t, 200, `"kind":"undo"`, "GET /v1/snapshots/"+undo, "").body)
	at, _ := left.CreatedAt.MarshalJSON()
	undone := v1Decode[model.Rewound](t, api.want(t, 200, "", "POST /v1/sandboxes/"+box.ID+"/rewind", `{"time": `+string(at)+`}`).body)
	if got := box.Sh(t, "cat notes; ls -d work 2>/dev/null; pgrep -c perl; true"); undone.To.ID != undo || got != "two\n0" {
		t.Errorf("the undoing reached %s and found %q", undone.To.ID, got)
	}
	api.want(t, 200, `"head":"`+undo, "GET /v1/sandboxes/"+box.ID+"/history", "")

	for _, to := range []string{"1h", "no-such-name"} {
		if got := s.Run(t, "yurt", "rewind", box.ID, "--to", to); got.Code != 1 || !strings.Contains(got.Stderr, "no snapshot") {
			t.Errorf("a rewind to %s: %s", to, got)
		}
	}
	wantMatch(t, yurt("inspect", box.ID), `State +running\n(?s:.*)Snapshot +`+undo)

	const changes = `changed  /home/user/notes
added    /home/user/odd\n\x1b[2J\xff
deleted  /home/user/work/
deleted  /home/user/work/server.pl
deleted  /home/user/work/src/
deleted  /home/user/work/src/main.txt`
	if got := yurt("diff", checkpoint); got != changes {
		t.Errorf("diff printed\n%s\nwant\n%s", got, changes)
	}

	api.want(t, 200, `"changes":[]`, "POST /v1/diff", fmt.Sprintf(`{"from": %q, "to": %[1]q}`, undo))
}

func TestCLINamedSnapshotsPauseAndFork(t *testing.T) {
	t.Parallel()
	const name = "cli/ready:v1"
	s := stack.Shared(t)
	box, api := s.Sandbox(t, "--pause-at-timeout", "--pause-after-idle", "1h"), newV1Caller(t, s)
	yurt := func(args ...string) string { t.Helper(); return s.Must(t, "yurt", args...) }
	refused := func(text string, args ...string) {
		t.Helper()
		if got := s.Run(t, "yurt", args...); got.Code == 0 || !strings.Contains(got.Stderr, text) {
			t.Errorf("yurt %q: %s, want %q", args, got, text)
		}
	}
	box.Sh(t, workTree)
	snapshot := wantMatch(t, yurt("snapshot", box.ID, "--name", name), `^`+box.ID+`-[a-z0-9]+$`)[0]
	refused("cannot name a snapshot", "snapshot", box.ID, "--name", "Not a name")

	yurt("pause", box.ID)
	api.want(t, 200, `"state":"paused"`, "POST /v1/sandboxes/"+box.ID+"/pause", "")
	wantMatch(t, yurt("list", "--state", "paused"), box.ID+` +paused .* - +pause,idle=1h `)
	wantMatch(t, yurt("inspect", box.ID), `State +paused since(?s:.*)Lifecycle +pauses at its timeout\n +pauses when idle for 1h\n`)
	refused("yurt resume", "exec", box.ID, "--", "true")
	yurt("resume", box.ID, "--timeout", "2h30m")
	wantMatch(t, yurt("inspect", box.ID), `State +running\n(?s:.*)\(in 2h[23]\dm\)`)

	// The name outlives the sandbox.
	yurt("kill", box.ID)
	wantMatch(t, yurt("snapshot", "list", "--kept", box.ID), `^SNAPSHOT.*\n`+snapshot+` .* manual .* `+name+` +-$`)
	api.want(t, 200, snapshot, "GET /v1/snapshots?sandbox="+box.ID, "")
	if got := yurt("run", "--from", name, "--", "curl", "-s", "localhost:8000"); got != "request 1: original" {
		t.Errorf("a run from the snapshot printed %q", got)
	}
	fork := yurt("fork", name, "--timeout", "30m", "--metadata", "try=1", "--pause-after-idle", "0")
	t.Cleanup(func() { s.Run(t, "yurt", "kill", fork) })
	wantMatch(t, yurt("list"), `(?m)^`+fork+` +running .* pause +try=1$`)
	wantMatch(t, yurt("history", fork), `\n┬ `+snapshot+` .*\n@ now \(running\)$`)
	api.want(t, 200, "request 1: original", "GET /v1/sandboxes/"+fork+"/ports/8000/", "")

	yurt("snapshot", "rm", name)
	refused("no snapshot", "fork", snapshot)
	refused("no snapshot", "snapshot", "rm", name)
	api.want(t, 200, "request 2: original", "GET /v1/sandboxes/"+fork+"/ports/8000/", "")
}
