package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// diagnosis is the checks that fail, each with words that its detail must have. All others must not fail.
type diagnosis map[string]string

// await runs the doctor until it agrees, since a fault takes a moment to show.
func (want diagnosis) await(t *testing.T, s *stack.Stack, env ...string) (passed []string) {
	t.Helper()
	stack.Eventually(t, fmt.Sprintf("the doctor to find %q", want), func() error {
		cmd := s.Command(t, "yurt", "doctor", "--json", "--no-sandbox")
		cmd.Env = append(cmd.Env, env...)
		result := stack.Capture(t, cmd)
		var findings []struct{ Name, Status, Detail string }
		if err := json.Unmarshal([]byte(result.Stdout), &findings); err != nil {
			t.Fatalf("%v: %s", err, result)
		}
		agreed, report := 0, ""
		passed = nil
		for _, f := range findings {
			words, wanted := want[f.Name]
			switch {
			case f.Status == "ok":
				passed = append(passed, f.Name)
			case f.Status == "failed" && wanted && strings.Contains(f.Detail, words):
				agreed++
			case f.Status == "failed":
				agreed = -len(findings)
			}
			report += fmt.Sprintln(f.Status, f.Name, f.Detail)
		}
		if agreed != len(want) || result.Code != min(len(want), 1) {
			return fmt.Errorf("status %d, and:\n%s", result.Code, report)
		}
		t.Log(report)
		return nil
	})
	return passed
}

// testDoctorFindsFaults breaks unrelated parts together, to save time. The stack is of no use afterwards.
func testDoctorFindsFaults(t *testing.T, s *stack.Stack) {
	check := func(t *testing.T, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	manager := "NOMAD_TOKEN=" + managementToken(t, s)

	t.Run("the doctor passes what is sound", func(t *testing.T) {
		passed := diagnosis{}.await(t, s, manager)
		for _, name := range []string{"nomad", "vault", "nodes", "vault set-up", "nomad set-up", "api to nomad", "api to vault", "link", "store", "pool yurt-base", "snapshots"} {
			if !slices.Contains(passed, name) {
				t.Errorf("the check %q did not pass", name)
			}
		}
		if passed := (diagnosis{}).await(t, s); !slices.Contains(passed, "vault set-up") {
			t.Error("an operator's tokens do not suffice to check Vault")
		}
	})

	t.Run("a sealed Vault, a stopped store and a wrong token", func(t *testing.T) {
		s.Seal(t)
		s.Store.Stop(t)
		diagnosis{
			"nomad": "set NOMAD_TOKEN", "vault": "vault operator unseal", "api to vault": "Vault is sealed",
			"store": "cannot write to the store", "snapshots": "store is not available",
		}.await(t, s, "NOMAD_TOKEN=00000000-0000-0000-0000-000000000000")
		if status := statusAt(t, s.Addr+"/readyz"); status != 200 {
			t.Errorf("a replica that can still run commands answers /readyz with %d", status)
		}
	})

	t.Run("lost rights, a wrong certificate, and no room", func(t *testing.T) {
		// Or `yurt dev` would have to pause it without its rights.
		s.Must(t, "yurt", "kill", strings.TrimSpace(s.Must(t, "yurt", "list", "-q")))
		s.Must(t, "nomad", "node", "eligibility", "-disable", s.Nodes[0].ID)
		s.RunPool(t, "name=crowded", "size=1")
		s.RunPool(t) // or it would race to refill what the closed node gives up
		stack.Eventually(t, "the pool's slot", func() error {
			if !strings.Contains(s.Must(t, "nomad", "job", "status"), "crowded/") {
				return errors.New("it has not been dispatched")
			}
			return nil
		})

		_, err := s.Vault.Logical().Delete("auth/jwt-nomad/role/yurt-egress-default")
		check(t, err)
		_, err = s.Nomad.ACLPolicies().Delete("yurt-sandbox-default", nil)
		check(t, err)
		policy, _, err := s.Nomad.ACLPolicies().Info("yurt-api-default", nil)
		check(t, err)
		policy.Rules = `namespace "default" {
		  capabilities = ["list-jobs", "read-job"]
		  variables { path "yurt/*" { capabilities = ["list", "read"] } }
		}`
		_, err = s.Nomad.ACLPolicies().Upsert(policy, nil)
		check(t, err)

		tls, good := filepath.Join(s.DataDir, "tls"), map[string][]byte{}
		for _, suffix := range []string{".pem", "-key.pem"} {
			text, err := os.ReadFile(filepath.Join(tls, "api"+suffix))
			check(t, err)
			path := filepath.Join(tls, "node"+suffix)
			good[path], err = os.ReadFile(path)
			check(t, err)
			check(t, os.WriteFile(path, text, 0o600))
		}
		s.Kill(t, stack.Plugin) // which ends the connections that the good certificate made

		diagnosis{
			"nodes":        "none of the 1 takes sandboxes",
			"pool crowded": "add a node",
			"vault set-up": "yurt-egress-default",
			"nomad set-up": "yurt-sandbox-default",
			"api to nomad": "lacks dispatch-job, submit-job, write on Variables, destroy on Variables;",
			"link":         fmt.Sprintf("node %.8s: its certificate is not a node's", s.Nodes[0].ID),
		}.await(t, s, manager)

		// `yurt dev` stops cleanly only if it can ask the node what still runs.
		for path, text := range good {
			check(t, os.WriteFile(path, text, 0o600))
		}
		s.Kill(t, stack.Plugin)
		stack.Eventually(t, "the link to be mended", func() error {
			if got := s.Run(t, "yurt", "doctor", "--no-sandbox"); !strings.Contains(got.Stdout, "every node that is up answers") {
				return errors.New(got.String())
			}
			return nil
		})
	})
}

func managementToken(t *testing.T, s *stack.Stack) string {
	t.Helper()
	token, _, err := s.Nomad.ACLTokens().Self(nil)
	if err != nil {
		t.Fatal(err)
	}
	return token.SecretID
}
