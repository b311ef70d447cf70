package e2e

import (
	"archive/tar"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// fetchJava prints a page, and whether a well-known public CA is trusted.
const fetchJava = `import java.net.URI;
import java.security.KeyStore;
import javax.net.ssl.*;

public class Fetch {
	public static void main(String[] args) throws Exception {
		URI.create(args[0]).toURL().openStream().transferTo(System.out);
		var trust = TrustManagerFactory.getInstance("PKIX");
		trust.init((KeyStore) null);
		for (var ca : ((X509TrustManager) trust.getTrustManagers()[0]).getAcceptedIssuers()) {
			if (ca.getSubjectX500Principal().getName().startsWith("CN=ISRG Root X1,")) System.out.print(" and public CAs");
		}
	}
}`

var (
	debianJRE = fetchFor("jre", debsOnto("slim", "default-jre-headless"), "TestSlowJavaTrustsTheCA")
	// Debian's Java keeps its CAs in JKS, and this one in PKCS #12.
	tarballJDK = fetchFor("jdk", func(dir string) error {
		return hostScript(dir, `command -v micromamba || exit 0
			micromamba create --quiet --yes --prefix "$PWD/conda" --channel conda-forge --no-deps openjdk=25
			echo "$1" >Fetch.java
			conda/lib/jvm/bin/javac --release 17 Fetch.java
			tar -C conda/lib --dereference --exclude={src.zip,ct.sym,legal,fonts,'classes_*.jsa'} -cf jdk.tar jvm
			rm -r conda`, fetchJava)
	}, "TestSlowJavaTrustsTheCA")
)

func TestSlowJavaTrustsTheCA(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	needProgram(t, "micromamba")
	const site, mirror = "java.trust.test", "debian.trust.test"
	s, internet := stack.Shared(t), stack.Net(t)
	pages := http.NewServeMux()
	pages.Handle("/", http.FileServer(http.Dir(tarballJDK.dir(t))))
	pages.HandleFunc("/hello", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	pages.HandleFunc("/own.pem", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(internet.CA.PEM) })
	internet.Serve(t, pages, site)

	box := s.Sandbox(t, "--template", "slim", "--inspect", "--allow", site, "--allow", mirror)
	box.Sh(t, "curl -fsS --remote-name-all https://"+site+"/{Fetch.class,own.pem}")
	const fetch = " -XX:TieredStopAtLevel=1 Fetch https://" + site + "/hello" // compiling is slow under emulation
	wantPage := func(script string) {
		t.Helper()
		if got := box.Exec(t, "bash", "-c", script); got != (stack.Result{Stdout: "hello and public CAs"}) {
			t.Errorf("%s: %s", script, got)
		}
	}
	wantDistrust := func(script string) {
		t.Helper()
		if got := box.Exec(t, "bash", "-c", script); !strings.Contains(got.Stderr, "PKIX path building failed") {
			t.Errorf("%s: %s", script, got)
		}
	}

	wantPage("curl -fsS https://" + site + "/jdk.tar | tar -x && jvm/bin/java" + fetch)
	wantDistrust("jvm/bin/java -Djavax.net.ssl.trustStore=jvm/lib/security/cacerts" + fetch)

	box.Sh(t, debianJRE.serveDebs(t, mirror))
	box.Sh(t, "sudo apt-get install -qqy --no-install-recommends default-jre-headless")
	wantPage("sudo java" + fetch)

	// Now the guest meets the server's own certificate, whose CA only the user can add.
	s.Must(t, "yurt", "egress", "set", box.ID, "--allow", site)
	wantDistrust("jvm/bin/java" + fetch)
	box.Sh(t, "jvm/bin/keytool -importcert -cacerts -storepass changeit -noprompt -file own.pem")
	wantPage("jvm/bin/java" + fetch)
}

// browserFiles has layer.tar, with Chromium's headless shell and uv. No package's scripts have run there, so it has no bundle of CAs.
var browserFiles = fetchFor("browser", func(dir string) error {
	if err := debsOnto("", "chromium-headless-shell", "busybox")(dir); err != nil {
		return err
	}
	return hostScript(dir, `mkdir root
		rm -f lib{llvm,z3}* mesa-libgallium* # for a GPU
		printf '%s\n' *.deb | xargs -P 2 -I DEB dpkg-deb --extract DEB root
		python3 -m pip install --quiet --target wheel uv==0.12.21
		mv wheel/bin/uv root/usr/bin
		tar -C root --exclude=./usr/share/{doc,icons,locale,man} -cf layer.tar .
		rm -r root wheel *.deb`)
}, "TestSlowChromiumAndUvTrustTheCA")

func browserImage(t *testing.T) v1.Image {
	image := imageOf(t, v1.Config{User: "app", Cmd: []string{"busybox", "sleep", "3600"}}, []layerEntry{
		linkEntry(tar.TypeSymlink, "lib", "usr/lib"), linkEntry(tar.TypeSymlink, "lib64", "usr/lib64"),
		textEntry("etc/passwd", 0o644, "app:x:1234:1234::/srv/app:/bin/sh\n"), dirEntry("srv/app", 0o700).ownedBy(1234, 1234),
	})
	content, err := os.ReadFile(filepath.Join(browserFiles.dir(t), "layer.tar"))
	if err == nil {
		image, err = mutate.AppendLayers(image, static.NewLayer(content, types.DockerUncompressedLayer))
	}
	if err != nil {
		t.Fatal(err)
	}
	return image
}

func TestSlowChromiumAndUvTrustTheCA(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	const (
		site     = "browser.trust.test"
		identity = "identity {\n name = \"yurt_egress\"\n aud = [\"yurt-egress\"]\n ttl = \"1h\"\n file = true\n}"
	)
	s := stack.Shared(t)
	pages := http.NewServeMux()
	pages.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "<script>document.write(6 * 7, ' it is')</script>")
	})
	// uv fetches a script before it looks for a Python, which the image lacks.
	var scripts atomic.Int32
	pages.HandleFunc("/script.py", func(http.ResponseWriter, *http.Request) { scripts.Add(1) })
	stack.Net(t).Serve(t, pages, site)
	reference := serveRegistry(t, "images.trust.test", "", "").Push(t, "browser", browserImage(t))

	start := func(t *testing.T, id, egress string) *plainJob {
		job := runJob(t, s, id, "", fmt.Sprintf("config {\n image = %q\n egress {\n allow = [%q]\n %s\n}\n}\nresources {\n cpu = 100\n memory = 1024\n}\n%s",
			reference, site, egress, identity))
		job.await(t, "running")
		return job
	}
	wantPage := func(t *testing.T, job *plainJob) {
		t.Helper()
		// In one process, since under emulation its children would miss their deadline to start.
		got := job.exec(t, "/usr/lib/chromium/chromium-headless-shell", "--single-process", "--no-sandbox", "--disable-gpu", "--disable-quic", "--no-first-run",
			"--disable-background-networking", "--disable-component-update", "--disable-sync", "--user-data-dir=/tmp/profile", "--dump-dom", "https://"+site)
		if !strings.Contains(got.Stdout, "42 it is") {
			t.Errorf("Chromium: %s", got)
		}
	}

	t.Run("under inspect", func(t *testing.T) {
		job := start(t, "browser-inspected", "inspect = true")
		wantPage(t, job)
		if got := job.exec(t, "uv", "run", "--no-python-downloads", "https://"+site+"/script.py"); scripts.Load() != 1 {
			t.Errorf("uv did not fetch the script: %s", got)
		}
		if got := job.exec(t, "busybox", "grep", "-c", "BEGIN", "/etc/ssl/certs/ca-certificates.crt"); len(got.Stdout) < len("100\n") {
			t.Errorf("the bundle that replaces uv's lacks the public CAs: %s", got)
		}
	})
	t.Run("under a plain allowlist", func(t *testing.T) {
		wantPage(t, start(t, "browser-allowed", ""))
	})
}
