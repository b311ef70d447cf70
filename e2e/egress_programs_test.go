package e2e

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func needBase(t *testing.T) {
	t.Helper()
	if stack.Template() != "base" {
		t.Skip("only the template base has Python and Node")
	}
}

// Each program does as an agent's fetch tool does: it resolves the name, refuses an address that is not public, and connects to that very address.
func TestSlowFetchToolsFindNamesPublic(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	needBase(t)
	const site = "public.programs.test"
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "from ", r.Host) }), site)
	box := stack.Shared(t).Sandbox(t, "--allow", site)
	for program, script := range map[string]string{
		"python3": `import http.client, ipaddress, socket, sys
for name in sys.argv[1:]:
    address = socket.gethostbyname(name)
    if not ipaddress.ip_address(address).is_global:
        print("private")
        continue
    connection = http.client.HTTPConnection(address)
    connection.request("GET", "/", headers={"Host": name})
    print(connection.getresponse().read().decode())`,
		// Node has no list of its own. This is IANA's, which the libraries against request forgery copy.
		"node": `const special = new net.BlockList()
for (const range of ["0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24", "192.0.2.0/24",
    "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3"]) {
  special.addSubnet(range.split("/")[0], Number(range.split("/")[1]))
}
(async () => {
  for (const host of process.argv.slice(1)) {
    const {address} = await dns.promises.lookup(host, 4)
    console.log(special.check(address) ? "private" :
      await new Promise(done => http.get({host: address, headers: {host}}, reply => done(require("stream/consumers").text(reply)))))
  }
})()`,
	} {
		flag := map[string]string{"python3": "-c", "node": "-e"}[program]
		if got := box.Exec(t, program, flag, script, site, "198.18.0.1"); got.Stdout != "from "+site+"\nprivate\n" {
			t.Errorf("%s: %s", program, got)
		}
	}
}

func TestSlowNpmInstallsOnlyTheAllowedScope(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	needBase(t)
	const registry = "npm.programs.test"
	// It has every package, at /@SCOPE/NAME and /@SCOPE/NAME/-/FILE.
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, _, isTarball := strings.Cut(r.URL.Path[1:], "/-/")
		if path.Dir(name) != "@acme" {
			t.Errorf("the registry was asked for %s", r.RequestURI)
		}
		manifest := fmt.Sprintf(`"name": %q, "version": "1.0.0"`, name)
		if !isTarball {
			fmt.Fprintf(w, `{"name": %q, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {%s, "dist": {"tarball": "https://%s/%[1]s/-/x-1.0.0.tgz"}}}}`,
				name, manifest, registry)
			return
		}
		zipped := gzip.NewWriter(w)
		tarred := tar.NewWriter(zipped)
		files := packageFiles(map[string]string{"package/package.json": "{" + manifest + "}", "package/index.js": "console.log('installed')\n"})
		if err := errors.Join(tarred.AddFS(files), tarred.Close(), zipped.Close()); err != nil {
			t.Error(err)
		}
	}), registry)

	box := stack.Shared(t).Sandbox(t, "--allow", "GET "+registry+"/@acme/*")
	const install = "npm install --no-audit --no-update-notifier --registry https://" + registry + " "
	if got := box.Sh(t, install+`@acme/x >&2 && node -e 'require("@acme/x")'`); got != "installed" {
		t.Errorf("got %q", got)
	}
	if got := box.Exec(t, "sh", "-c", install+"@acme-other/x"); got.Code == 0 || !strings.Contains(got.Stderr, "E403") {
		t.Errorf("a package of another scope: %s", got)
	}
}
