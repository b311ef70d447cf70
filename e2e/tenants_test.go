package e2e

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/auditlog"
)

const victimValue = "victim-value-that-nobody-reads"

// furnishVictim gives a tenant one of everything, and returns their ids and names.
func furnishVictim(t *testing.T, s *stack.Stack, owner keyHolder) map[string]string {
	things := map[string]string{
		"POOL": "victim-pool", "SECRET": "victim-secret", "TEMPLATE": "victim-template", "UPLOAD": "0123456789abcdef",
		"CANARY": "victim-metadata", "NAME": "victim-snapshot", "KEYID": owner.ID,
	}
	copyPool(t, s, things["POOL"], "")
	owner.want(t, 200, "", "PUT /v1/secrets/victim-secret", `{"value": "`+victimValue+`", "hosts": ["victim.example.com"]}`)
	owner.want(t, 204, "", "PUT /v1/uploads/key:"+things["UPLOAD"], "upload")
	things["KEYSECRET"] = jsonField(t, owner.want(t, 201, "", "POST /secrets", `{"name": "victim", "value": "`+victimValue+`"}`), "secretID")
	box, id := owner.create(t, s, `"pool": "victim-pool", "metadata": {"note": "victim-metadata"},
		"egress": {"credentials": [{"host": "victim.example.com", "secret": "victim-secret"}]}`)
	things["SANDBOX"] = id
	things["SNAPSHOT"] = jsonField(t, owner.want(t, 201, "", "POST "+box+"/snapshots", `{"name": "victim-snapshot"}`), "id")
	// The build has just the room that it needs.
	s.Must(t, "yurt", "tenant", "limits", s.Tenant, "--sandboxes", "2")
	things["BUILD"] = jsonField(t, owner.want(t, 202, "", "POST /v1/builds", `{"template": "victim-template", "recipe": {"base": {"sandbox": "`+id+`"}}}`), "id")
	things["UUID"] = uuid.MustParse(strings.TrimPrefix(things["BUILD"], "build-")).String()
	owner.await(t, 200, `"ended_at"`, "GET /v1/builds/"+things["BUILD"], "")
	owner.want(t, 200, `"status":"ready"`, "GET /v1/builds/"+things["BUILD"], "")
	return things
}

func TestTenantsGetNothingOfEachOther(t *testing.T) {
	t.Parallel()
	s, abroad := stack.Shared(t).NewTenant(t), stack.Shared(t).NewTenant(t)
	owner, stranger := issueKey(t, s, "--role", "admin"), issueKey(t, abroad, "--role", "admin")
	things := furnishVictim(t, s, owner)
	id, calls := things["SANDBOX"], everyRoute(t, things)
	box := "/v1/sandboxes/" + id
	owner.await(t, 200, id, "GET /v1/events?follow=false&after=oldest", "")
	holdings := func() (all string) {
		for _, path := range []string{box, "/v1/snapshots", "/v1/secrets", "/secrets", "/v1/templates/victim-template"} {
			all += owner.want(t, 200, "", "GET "+path, "")
		}
		return all
	}
	before := holdings()

	t.Run("the probes find things for their owner", func(t *testing.T) {
		for _, call := range calls {
			if !call.reads() || call.own != 0 || strings.Contains(call.route, "{pid}") {
				continue
			}
			response := owner.open(t, call.line, "")
			if response.Body.Close(); response.StatusCode == http.StatusNotFound {
				t.Errorf("%s finds nothing, so its probe shows nothing", call.route)
			}
		}
	})
	t.Run("another tenant", func(t *testing.T) {
		wantNothing(t, stranger, calls, things)
		stranger.want(t, 404, "template_not_found", "POST /v1/sandboxes", `{"template": "`+things["BUILD"]+`"}`)
		for _, path := range []string{"/files?" + aFile, "/process.Process/List"} {
			stranger.want(t, 401, "", "GET "+path, "", "E2b-Sandbox-Id", id, "X-Access-Token", stranger.Key)
		}
		stranger.want(t, 403, "private", "GET /", "", "E2b-Sandbox-Id", id, "E2b-Sandbox-Port", "8080")
		stranger.want(t, 401, "", "PUT /templates/uploads?ticket="+stranger.Key, "overwritten")
		awaitAudit(t, abroad, auditlog.Entry{KeyID: stranger.ID, Via: auditlog.ViaKey, Action: "sandbox.kill", Target: id, Outcome: "sandbox_not_found"})
	})
	private := map[string]string{}
	for _, word := range []string{"SANDBOX", "SNAPSHOT", "NAME", "CANARY", "KEYSECRET"} {
		private[word] = things[word]
	}
	for name, flags := range map[string][]string{"its own sandboxes": {"--own"}, "another pool": {"--pool", "yurt-base"}} {
		t.Run("a key held to "+name, func(t *testing.T) {
			held := issueKey(t, s, flags...)
			wantNothing(t, held, onlyAbout(calls, private), private)
			held.want(t, 404, "", "POST /v1/fork", `{"from": "victim-snapshot"}`)
			held.want(t, 404, "", "DELETE /templates/"+things["SNAPSHOT"], "")
		})
	}
	t.Run("a key held to no secrets", func(t *testing.T) {
		held := issueKey(t, s, "--no-secrets")
		for _, call := range onlyAbout(calls, map[string]string{"": id + "/"}) {
			if call.own == 0 {
				held.want(t, 403, "victim-secret", call.line, call.body)
			}
		}
		held.want(t, 403, "victim-secret", "GET /sandboxes/"+id, "")
		held.want(t, 200, `"secrets":[]`, "GET /v1/secrets", "")
		held.want(t, 200, `"secrets":[]`, "GET /v1/whoami", "")
	})
	t.Run("a viewer and a user", func(t *testing.T) {
		viewer, user := issueKey(t, s, "--role", "viewer"), issueKey(t, s)
		for _, call := range calls {
			inside := strings.Contains(call.route, "/files") || strings.Contains(call.route, "/commands") || strings.Contains(call.route, "{port}")
			if (inside || !call.reads()) && call.own != http.StatusUnauthorized {
				viewer.want(t, 403, "role", call.line, call.body)
			}
		}
		viewer.want(t, 403, "role", "GET "+box+"/traffic-token", "")
		if shown := viewer.want(t, 200, id, "GET /sandboxes/"+id, ""); strings.Contains(shown, id+"_") {
			t.Errorf("a viewer gets a token: %s", shown)
		}
		for _, line := range []string{"DELETE /templates/victim-template", "DELETE /v1/templates/victim-template", "DELETE /v1/secrets/victim-secret", "POST /v1/builds"} {
			user.want(t, 403, "role admin", line, "")
		}
		user.want(t, 200, "", "GET "+box+"/files?"+aFile, "")
	})
	if after := holdings(); after != before {
		t.Errorf("the victim had\n%s\nand has\n%s", before, after)
	}

	token := jsonField(t, owner.want(t, 200, "", "GET /sandboxes/"+id, ""), "envdAccessToken")
	owner.want(t, 200, "", "GET /files?"+aFile, "", "X-Access-Token", token)
	owner.want(t, 204, "", "DELETE "+box, "")
	for _, want := range []auditlog.Entry{
		{Via: auditlog.ViaKey, Action: "sandbox.create", Created: []string{id}, Secrets: []string{"victim-secret"}},
		{Via: auditlog.ViaToken, Action: "file.read", Target: id},
		{Via: auditlog.ViaKey, Action: "sandbox.kill", Target: id},
	} {
		want.KeyID, want.Outcome = owner.ID, auditlog.OK
		awaitAudit(t, s, want)
	}
	log, err := os.ReadFile(s.LogFile("audit"))
	for _, secret := range []string{victimValue, owner.Key, stranger.Key, token} {
		if err != nil || strings.Contains(string(log), secret) {
			t.Errorf("the audit log has a secret, or cannot be read: %v", err)
		}
	}
}
