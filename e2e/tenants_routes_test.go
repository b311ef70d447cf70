package e2e

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/yurt-sandbox/yurt/api/e2b"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// A routeProbe is a well-formed request to a route. Words in capitals, such as SANDBOX, stand for the victim's things.
type routeProbe struct {
	query, body string
	// own is the status of a route that answers about the caller's own tenant. Any other must give 404.
	own int
}

const aFile = "path=/etc/hostname"

// probes has the routes that need more than the victim's ids in their path, and those that take none there.
var probes = map[string]routeProbe{
	"GET /v1/whoami":    {own: 200},
	"GET /v1/events":    {query: "follow=false&after=oldest", own: 200},
	"GET /v1/pools":     {own: 200},
	"GET /v1/sandboxes": {own: 200},
	"GET /v1/snapshots": {query: "sandbox=SANDBOX", own: 200},
	"GET /v1/templates": {own: 200},
	"GET /v1/secrets":   {own: 200},

	"POST /v1/sandboxes":                 {body: `{"snapshot": "SNAPSHOT"}`},
	"POST /v1/fork":                      {body: `{"from": "SANDBOX"}`},
	"POST /v1/diff":                      {body: `{"from": "SNAPSHOT", "to": "SANDBOX"}`},
	"POST /v1/checks":                    {own: 200},
	"POST /v1/rewrap":                    {own: 200},
	"POST /v1/builds":                    {body: `{"template": "mine", "pool": "POOL", "recipe": {"base": {"template": "TEMPLATE"}}}`},
	"PUT /v1/uploads/{upload}":           {body: "overwritten", own: 204},
	"PUT /v1/secrets/{name}":             {body: `{"value": "overwritten", "hosts": ["thief.example.com"]}`, own: 200},
	"POST /v1/templates/{template}/tags": {body: `{"tags": ["stolen"]}`},

	"PUT /v1/sandboxes/{id}/timeout":                 {body: `{"timeout_seconds": 1}`},
	"POST /v1/sandboxes/{id}/rewind":                 {body: `{"snapshot": "SNAPSHOT"}`},
	"PUT /v1/sandboxes/{id}/egress":                  {body: `{"allow": []}`},
	"GET /v1/sandboxes/{id}/egress/explain":          {query: "url=https://example.com"},
	"POST /v1/sandboxes/{id}/commands":               {body: `{"command": ["true"]}`},
	"POST /v1/sandboxes/{id}/commands/{pid}/signal":  {body: `{"signal": "KILL"}`},
	"PUT /v1/sandboxes/{id}/commands/{pid}/terminal": {body: `{"cols": 1, "rows": 1}`},
	"POST /v1/sandboxes/{id}/files/move":             {query: aFile + "&to=/tmp/moved"},
	"GET /v1/signed/{id}":                            {query: aFile + "&expires=9999999999&signature=guess", own: 401},
	"PUT /v1/signed/{id}":                            {query: aFile + "&expires=9999999999&signature=guess", own: 401},

	"GET /sandboxes":         {own: 200},
	"GET /v2/sandboxes":      {own: 200},
	"GET /sandboxes/metrics": {query: "sandbox_ids=SANDBOX", own: 200},
	"GET /snapshots":         {own: 200},
	"GET /secrets":           {own: 200},
	"GET /templates":         {own: 200},
	"GET /v2/templates":      {own: 200},

	"POST /sandboxes":                        {body: `{"templateID": "SNAPSHOT"}`},
	"POST /v2/sandboxes":                     {body: `{"templateID": "SNAPSHOT"}`},
	"POST /sandboxes/{id}/timeout":           {body: `{"timeout": 1}`},
	"POST /secrets":                          {body: `{"name": "mine", "value": "my own value"}`, own: 201},
	"POST /secrets/{id}":                     {body: `{"value": "overwritten"}`},
	"POST /v3/templates":                     {body: `{"name": "mine"}`, own: 202},
	"GET /templates/{id}/files/{hash}":       {own: 201},
	"POST /v2/templates/{id}/builds/{build}": {body: `{"fromTemplate": "slim"}`},
	"POST /templates/tags":                   {body: `{"target": "TEMPLATE", "tags": ["stolen"]}`},
	"DELETE /templates/tags":                 {body: `{"name": "TEMPLATE", "tags": ["default"]}`},
}

// victimPaths puts the victim's things in a route's wildcards.
var victimPaths = strings.NewReplacer(
	"sandboxes/{id}", "sandboxes/SANDBOX", "signed/{id}", "signed/SANDBOX", "secrets/{id}", "secrets/KEYSECRET", "templates/{id}", "templates/TEMPLATE",
	"/v1/builds/{build}", "/v1/builds/BUILD", "{build}", "UUID", "{snapshot}", "SNAPSHOT", "{template}", "TEMPLATE", "{name}", "SECRET", "{pool}", "POOL",
	"{upload}", "key:UPLOAD", "{hash}", "UPLOAD", "{pid}", "1", "{port}", "8080", "{path}", "x", "{part}", "tags",
)

// routeCall is a probe with the victim's things put in.
type routeCall struct {
	route, line, body string
	own               int
}

func (c routeCall) reads() bool { return strings.HasPrefix(c.route, http.MethodGet) }

// everyRoute has all of /v1's specification and of E2B's control plane, so a route that has no probe fails the test.
// What a route makes for the caller comes last, where it cannot pass for the victim's.
func everyRoute(t *testing.T, things map[string]string) (calls []routeCall) {
	spec, err := openapi3.NewLoader().LoadFromFile(stack.RepoPath("api", "openapi.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	routes := e2b.Routes()
	for path, item := range spec.Paths.Map() {
		for method := range item.Operations() {
			routes = append(routes, method+" "+path)
		}
	}
	var pairs []string
	for word, thing := range things {
		pairs = append(pairs, word, thing)
	}
	fill := strings.NewReplacer(pairs...).Replace
	for _, route := range slices.Sorted(slices.Values(routes)) {
		p, listed := probes[route]
		if strings.Contains(route, "/v1/sandboxes/{id}/files") {
			p.query = cmp.Or(p.query, aFile)
		}
		line := victimPaths.Replace(route)
		if strings.Contains(line, "{") || (line == route && !listed) {
			t.Errorf("%s needs a line in probes or victimPaths", route)
		}
		calls = append(calls, routeCall{route, fill(strings.TrimSuffix(line+"?"+p.query, "?")), fill(p.body), p.own})
	}
	for route := range maps.Keys(probes) {
		if !slices.Contains(routes, route) {
			t.Errorf("%s is no route", route)
		}
	}
	slices.SortStableFunc(calls, func(a, b routeCall) int { return cmp.Compare(a.own, b.own) })
	return calls
}

// wantNothing makes each call. None may find what it names, or show a thing that its request did not.
func wantNothing(t *testing.T, k keyHolder, calls []routeCall, things map[string]string) {
	t.Helper()
	for _, call := range calls {
		reply := k.do(t, call.line, call.body)
		if reply.status != cmp.Or(call.own, http.StatusNotFound) || strings.Contains(reply.body, "no route") {
			t.Errorf("%s: %s", call.route, reply)
		}
		for _, thing := range things {
			echoed := strings.Contains(call.line+call.body, thing) && (reply.status >= 400 || call.own > 200 || !call.reads())
			if strings.Contains(reply.body, thing) && !echoed && (thing != things["BUILD"] || !strings.Contains(call.line, things["UUID"])) {
				t.Errorf("%s shows %s: %s", call.route, thing, reply)
			}
		}
	}
}

// onlyAbout returns the calls whose requests name one of those things, and the lists.
func onlyAbout(calls []routeCall, things map[string]string) []routeCall {
	return slices.DeleteFunc(slices.Clone(calls), func(call routeCall) bool {
		names := slices.ContainsFunc(slices.Collect(maps.Values(things)), func(thing string) bool { return strings.Contains(call.line+call.body, thing) })
		return !names && (call.own != http.StatusOK || !call.reads())
	})
}
