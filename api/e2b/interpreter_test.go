package e2b_test

import (
	"strings"
	"testing"
)

func TestRunningCodeNeedsTheAccessToken(t *testing.T) {
	for _, test := range []struct {
		line, id, token string
		status          int
	}{
		{"POST /execute", public, "access-" + public, 200},
		{"POST /execute", public, "", 401},
		{"POST /execute", public, "access-" + private, 401},
		{"POST /contexts/../execute", public, "", 401},
		{"POST /contexts/%2e%2e%2fexecute", public, "", 401},
		{"POST /%65xecute", public, "", 401},
		{"POST /execute", ended, "access-" + ended, 502},
		{"OPTIONS /execute", public, "", 204},
		{"GET /contexts", private, "", 403},
		{"POST /execute", private, "access-" + private, 403},
	} {
		f := &fake{}
		reply := f.do(test.line, "", "E2b-Sandbox-Id", test.id, "E2b-Sandbox-Port", "49999", "X-Access-Token", test.token)
		if reply.Code != test.status || (f.reached != nil) != (test.status == 200) {
			t.Errorf("%+v: status %d, and the guest got %v", test, reply.Code, f.reached)
		}
		if f.reached != nil && f.reached.Header.Get("X-Access-Token") != "" {
			t.Errorf("%+v: the guest saw the token", test)
		}
	}
}

func TestContextsNeedATokenEvenInAPublicSandbox(t *testing.T) {
	const access, traffic = "X-Access-Token", "E2B-Traffic-Access-Token"
	for _, line := range []string{"GET /contexts", "POST /contexts", "DELETE /contexts/0a-1b", "POST /contexts/0a-1b/restart", "GET /health"} {
		for _, test := range []struct {
			id, header, token string
			status            int
		}{
			{public, traffic, "", 401},
			{public, traffic, "traffic-" + private, 401},
			{public, access, "traffic-" + public, 401},
			{public, traffic, "traffic-" + public, 200},
			{public, access, "access-" + public, 200},
			{private, traffic, "traffic-" + private, 200},
			{private, access, "access-" + private, 403},
		} {
			f := &fake{}
			reply := f.do(line, "", "E2b-Sandbox-Id", test.id, "E2b-Sandbox-Port", "49999", test.header, test.token)
			if reply.Code != test.status || (f.reached != nil) != (test.status == 200) {
				t.Errorf("%s %+v: status %d", line, test, reply.Code)
			}
		}
	}
	f := &fake{}
	if reply := f.do("POST http://49999-"+public+".example/execute", "", traffic, "traffic-"+public); reply.Code != 401 {
		t.Errorf("running code with the traffic token gives %d", reply.Code)
	}
	if reply := f.do("POST /v2/sandboxes", "{}", "X-API-Key", key); !strings.Contains(reply.Body.String(), `"trafficAccessToken":"traffic-`+public) {
		t.Errorf("a create gives the SDK no token to send: %s", reply.Body)
	}
}
