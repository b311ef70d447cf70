package e2e

import (
	"fmt"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// needProgram returns the path of a program that scripts/setup-servers installs.
func needProgram(t *testing.T, name string) string {
	t.Helper()
	stack.Require(t)
	path, err := exec.LookPath(name)
	if err != nil {
		t.Skipf("%s is not on PATH: run scripts/setup-servers", name)
	}
	return path
}

// The gateway ends TLS for every host here, and each server wants its secret. So a tool that gets an
// answer has trusted the tenant's CA, with nothing set up in the guest.
func TestToolsUseCredentials(t *testing.T) {
	t.Parallel()
	git := needProgram(t, "git")
	if stack.Template() != "base" {
		t.Skip("only the template base has git, Python and Node")
	}
	wheels := stack.RepoPath(".cache", "wheels")
	if _, err := os.Stat(wheels); err != nil {
		t.Skip("there are no wheels to serve: run scripts/setup-servers")
	}
	s := stack.Shared(t)

	token := storeSecret(t, s, "tools", "--host", "tools.credential.test")
	site := http.NewServeMux()
	site.Handle("/wheels/", http.StripPrefix("/wheels", http.FileServer(http.Dir(wheels))))
	site.HandleFunc("/hello", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "authenticated") })
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			http.Error(w, "who are you?", http.StatusUnauthorized)
			return
		}
		site.ServeHTTP(w, r)
	}), "tools.credential.test")

	password := storeSecret(t, s, "git", "--host", "git.credential.test", "--username", "bot", "--path", "*/info/refs", "--path", "*/git-upload-pack")
	pushes := serveRepository(t, s, git, "git.credential.test", "bot", password)

	box := s.Sandbox(t, "--credential", "tools.credential.test=tools", "--credential", "git.credential.test=git")
	const url = "https://tools.credential.test/hello"
	for tool, script := range map[string]string{
		"curl": "curl -fsS " + url,
		"Node": fmt.Sprintf(`node -e 'require("https").get(%q, reply => reply.pipe(process.stdout))'`, url),
		"apt":  "sudo /usr/lib/apt/apt-helper download-file " + url + " /tmp/by-apt >&2 && cat /tmp/by-apt",
	} {
		t.Run(tool, func(t *testing.T) {
			if got := box.Sh(t, script); got != "authenticated" {
				t.Errorf("got %q", got)
			}
		})
	}

	// pip only downloads, and Python imports from the wheels: installing is slow under emulation.
	t.Run("pip, requests, httpx and urllib", func(t *testing.T) {
		got := box.Sh(t, `set -e
			pip download -q --no-index --disable-pip-version-check --find-links https://tools.credential.test/wheels/ -d /tmp/wheels requests httpx
			PYTHONPATH=$(printf %s: /tmp/wheels/*) python3 - `+url+` <<-END
			import httpx, requests, ssl, sys, urllib.request
			assert ssl.create_default_context().verify_flags & ssl.VERIFY_X509_STRICT
			url = sys.argv[1]
			print(requests.get(url).text, httpx.get(url, timeout=None).text, urllib.request.urlopen(url).read().decode())
			END`)
		if got != "authenticated authenticated authenticated" {
			t.Errorf("got %q", got)
		}
	})

	t.Run("git clones and cannot push", func(t *testing.T) {
		if got := box.Sh(t, "git clone -q https://git.credential.test/repo.git && git -C repo log --format=%s"); got != "first" {
			t.Fatalf("the clone's log is %q", got)
		}
		push := []string{"git", "-C", "repo", "push", "origin", "HEAD:refs/heads/new"}
		if result := box.Exec(t, push...); result.Code == 0 || !strings.Contains(result.Stderr, "403") || pushes.Load() != 0 {
			t.Errorf("the server got %d pushes: %s", pushes.Load(), result)
		}
		if log := s.Must(t, "yurt", "egress", "log", "--json", box.ID); !strings.Contains(log, "is limited to the paths") {
			t.Errorf("the log does not name the limit: %s", log)
		}

		// The control: it is the secret's limits that stop the push.
		s.RunInput(t, strings.NewReader(password), "yurt", "secret", "put", "git", "--host", "git.credential.test", "--username", "bot")
		if result := box.Exec(t, push...); result.Code != 0 || pushes.Load() != 1 {
			t.Errorf("without limits, the server got %d pushes: %s", pushes.Load(), result)
		}
	})
}

// serveRepository serves a repository with one commit to one user, and counts the pushes.
func serveRepository(t *testing.T, s *stack.Stack, git, host, login, password string) *atomic.Int32 {
	root := t.TempDir()
	repo := filepath.Join(root, "repo.git")
	s.Must(t, git, "init", "-q", repo)
	s.Must(t, git, "-C", repo, "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", "commit", "-q", "--allow-empty", "-m", "first")
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=bot"}}
	pushes := new(atomic.Int32)
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/git-receive-pack") {
			pushes.Add(1)
		}
		if user, given, _ := r.BasicAuth(); user != login || given != password {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}), host)
	return pushes
}
