package e2e

import (
	"compress/gzip"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// storeSecret runs `yurt secret put` with a new random value, and returns the value.
func storeSecret(t *testing.T, s *stack.Stack, name string, flags ...string) string {
	t.Helper()
	value := "value-" + rand.Text()
	if result := s.RunInput(t, strings.NewReader(value+"\n"), "yurt", append([]string{"secret", "put", name}, flags...)...); result.Code != 0 {
		t.Fatalf("yurt secret put: %s", result)
	}
	return value
}

// mirror is a site that remembers its requests, and sends each back in several ways.
type mirror struct {
	mu  sync.Mutex
	got []*http.Request
}

func (m *mirror) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	m.got = append(m.got, r)
	m.mu.Unlock()
	dump, _ := httputil.DumpRequest(r, true)
	w.Header().Set("X-Echo", r.Header.Get("Authorization"))
	if to := r.URL.Query().Get("redirect"); to != "" {
		http.Redirect(w, r, to+"?"+r.URL.RawQuery[strings.Index(r.URL.RawQuery, "&")+1:], http.StatusFound)
		return
	}
	w.Header().Set("Content-Encoding", "gzip")
	body := gzip.NewWriter(w)
	defer body.Close()
	fmt.Fprintf(body, "%s\n%s\n", dump, base64.StdEncoding.EncodeToString(dump))
}

// only returns the one request that has come since the last call.
func (m *mirror) only(t *testing.T) *http.Request {
	t.Helper()
	got := m.take()
	if len(got) != 1 {
		t.Fatalf("the server got %d requests, want 1", len(got))
	}
	return got[0]
}

func (m *mirror) take() (got []*http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	got, m.got = m.got, nil
	return got
}

func TestRunWithCredential(t *testing.T) {
	t.Parallel()
	s, site := stack.Shared(t), new(mirror)
	stack.Net(t).Serve(t, site, "run.credential.test")
	value := storeSecret(t, s, "run", "--host", "run.credential.test")

	out := s.Must(t, "yurt", "run", "--credential", "run.credential.test=run", "--", "curl", "-fsS", "https://run.credential.test/")
	if got := site.only(t).Header.Get("Authorization"); got != "Bearer "+value {
		t.Errorf("the server got %q", got)
	}
	if !strings.Contains(out, "Authorization: Bearer "+strings.Repeat("*", len(value))) {
		t.Errorf("the guest got %q", out)
	}
}

func TestCredentialsAreCheckedAtCreate(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	storeSecret(t, s, "elsewhere", "--host", "owner.credential.test")
	for credential, want := range map[string]string{
		"thief.credential.test=elsewhere": "not bound to thief.credential.test",
		"owner.credential.test=absent":    "yurt secret put absent",
	} {
		if result := s.Run(t, "yurt", "run", "--credential", credential, "--", "true"); result.Code == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: %s", credential, result)
		}
	}
}

// One sandbox serves all of these, in order. It is not parallel, since it seals Vault.
func TestCredentialsStayOutOfTheGuest(t *testing.T) {
	s, site, other := stack.Shared(t), new(mirror), new(mirror)
	stack.Net(t).Serve(t, site, "bearer.credential.test", "query.credential.test", "env.credential.test")
	stack.Net(t).Serve(t, other, "other.credential.test")
	bearer := storeSecret(t, s, "bearer", "--host", "bearer.credential.test")
	query := storeSecret(t, s, "query", "--host", "query.credential.test", "--param", "key")
	env := storeSecret(t, s, "env", "--host", "env.credential.test", "--scheme", "placeholder")
	rotated := "value-" + rand.Text()
	// Guests do not trust the test's CA, so they reach the other host only if the gateway ends its TLS too.
	box := s.Sandbox(t, "--allow", "*.credential.test", "--inspect",
		"--credential", "bearer.credential.test=bearer",
		"--credential", "query.credential.test=query",
		"--credential", "env.credential.test=env,env=API_KEY")

	// Replies are kept in the guest, so that the search below would find a value in any of them.
	curl := func(t *testing.T, args string) string {
		t.Helper()
		site.take() // what a step that failed has left
		return box.Sh(t, "set -o pipefail; curl -isS "+args+" | tee -a ~/replies")
	}

	t.Run("the next request carries a changed value", func(t *testing.T) {
		curl(t, "--http1.1 https://bearer.credential.test/")
		if got := site.only(t).Header.Get("Authorization"); got != "Bearer "+bearer {
			t.Errorf("the server got %q", got)
		}
		if result := s.RunInput(t, strings.NewReader(rotated), "vault", "kv", "put", "secret/yurt/default/secrets/bearer", "value=-"); result.Code != 0 {
			t.Fatal(result)
		}
		curl(t, "--http2 https://bearer.credential.test/")
		if got := site.only(t).Header.Get("Authorization"); got != "Bearer "+rotated {
			t.Errorf("after the change, the server got %q", got)
		}
	})

	t.Run("a placeholder is swapped in a key's header alone", func(t *testing.T) {
		reply := curl(t, `-H "X-Api-Key: $API_KEY" -A "$API_KEY" -d "body=$API_KEY" https://env.credential.test/`)
		got := site.only(t).Header
		if got.Get("X-Api-Key") != env || !strings.HasPrefix(got.Get("User-Agent"), "yurt-placeholder-") || !strings.Contains(reply, "body=yurt-placeholder-") {
			t.Errorf("the server got %v, and replied %q", got, reply)
		}
	})

	t.Run("a redirect carries nothing to another host", func(t *testing.T) {
		curl(t, "--location-trusted 'https://query.credential.test/?redirect=https://other.credential.test/&page=2'")
		if got := site.only(t).URL.Query().Get("key"); got != query {
			t.Errorf("the server got the key %q", got)
		}
		if got := other.only(t).URL.Query(); got.Get("page") != "2" || got.Get("key") != strings.Repeat("*", len(query)) {
			t.Errorf("the other host got %v", got)
		}
		curl(t, "--location-trusted 'https://bearer.credential.test/?redirect=https://other.credential.test/&page=3'")
		if first, second := site.only(t).Header, other.only(t).Header; first.Get("Authorization") == "" || second.Get("Authorization") != "" {
			t.Errorf("the server got %v, and the other host %v", first, second)
		}
	})

	t.Run("plain HTTP carries nothing", func(t *testing.T) {
		curl(t, "http://bearer.credential.test/")
		if got := site.only(t).Header.Get("Authorization"); got != "" {
			t.Errorf("the server got %q", got)
		}
	})

	t.Run("nothing is sent while Vault is sealed", func(t *testing.T) {
		s.Seal(t)
		reply := curl(t, "https://bearer.credential.test/")
		if !strings.Contains(reply, " 503") || !strings.Contains(reply, `cannot read secret "bearer": Vault is sealed`) || len(site.take()) > 0 {
			t.Errorf("the guest got %q", reply)
		}
		s.Unseal(t)
		curl(t, "https://bearer.credential.test/")
		if got := site.only(t).Header.Get("Authorization"); got != "Bearer "+rotated {
			t.Errorf("once Vault was unsealed, the server got %q", got)
		}
	})

	t.Run("no value is found in the guest or on the node", func(t *testing.T) {
		checkFoundNowhere(t, s, box, bearer, rotated, query, env)
	})
}

func TestNomadTemplatesCannotRenderCredentials(t *testing.T) {
	t.Parallel()
	s, site := stack.Shared(t), new(mirror)
	stack.Net(t).Serve(t, site, "template.credential.test")
	value := storeSecret(t, s, "unrendered", "--host", "template.credential.test")
	s.Must(t, "vault", "kv", "put", "secret/nomad/control", "value=an ordinary secret")

	config := shellConfig("curl -fsS -o /dev/null https://template.credential.test/; cat /local/out", `
		egress {
			credential {
				host   = "template.credential.test"
				secret = "unrendered"
			}
		}`)
	job := func(t *testing.T, id, path, blocks string) *plainJob {
		return runJob(t, s, id, "", config+blocks+fmt.Sprintf(`
			identity {
				name = "yurt_egress"
				aud  = ["yurt-egress"]
				ttl  = "1h"
				file = true
			}
			template {
				destination = "local/out"
				data        = "{{ with secret \"%s\" }}{{ .Data.data.value }}{{ end }}"
			}`, path))
	}
	// The control: such a job does render other secrets, and its gateway does read this one.
	t.Run("control", func(t *testing.T) {
		job(t, "template-control", "secret/data/nomad/control", "vault {}").awaitLog(t, "stdout", "an ordinary secret")
		if got := site.only(t).Header.Get("Authorization"); got != "Bearer "+value {
			t.Errorf("the server got %q", got)
		}
	})

	const gatewayRole = "vault { role = \"yurt-egress-default\" }\n"
	for id, c := range map[string]struct{ blocks, want string }{
		"usual-role":       {"vault {}", "vault.read(secret/data/yurt/default/secrets/unrendered)"},
		"gateway-role":     {gatewayRole, "audience"},
		"gateway-audience": {gatewayRole + "identity {\n name = \"vault_default\"\n aud = [\"yurt-egress\"]\n ttl = \"1h\"\n}", `claim "sub" does not match`},
	} {
		t.Run(id, func(t *testing.T) {
			j := job(t, "template-"+id, "secret/data/yurt/default/secrets/unrendered", c.blocks)
			stack.Eventually(t, "Vault refuses the job", func() error {
				alloc, _, err := s.Nomad.Allocations().Info(j.allocID, nil)
				if err != nil {
					return err
				}
				if history := taskHistory(alloc); !strings.Contains(history, c.want) {
					return fmt.Errorf("the task's events are %s", history)
				}
				return nil
			})
			if found := searchFiles(t, taskDirOf(t, s, j.allocID), value); len(found) > 0 {
				t.Errorf("the value is in %v", found)
			}
		})
	}
}
