package e2b_test

import "testing"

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
		{"GET /contexts", public, "", 200},
		{"POST /contexts/0a-1b/restart", public, "", 200},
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
