package doctor

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
)

func TestDoctorJudgesNomadsReleaseAndEvaluations(t *testing.T) {
	for _, test := range []struct {
		release     string
		evaluations int
		want        finding
	}{
		{"1.11.3", 10, passed("nomad", "ACLs are on")},
		{"1.11.3", 3_000_000, warned("nomad", "batch_eval_gc_threshold")},
		{"2.0.1", 10, failed("nomad", errors.New(`node pool "all"`))},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Nomad-Index", "1")
			w.Header().Set("X-Nomad-LastContact", "0")
			fmt.Fprint(w, map[string]string{
				"/v1/status/leader":     `"127.0.0.1:4647"`,
				"/v1/acl/token/self":    `{"AccessorID":"a"}`,
				"/v1/agent/members":     fmt.Sprintf(`{"Members":[{"Status":"alive","Tags":{"build":%q}}]}`, test.release),
				"/v1/evaluations/count": fmt.Sprintf(`{"Count":%d}`, test.evaluations),
			}[r.URL.Path])
		}))
		client, err := nomad.NewClient(&nomad.Config{Address: server.URL})
		if err != nil {
			t.Fatal(err)
		}
		got, _ := nomadFinding(t.Context(), client)
		if server.Close(); got.Status != test.want.Status || !strings.Contains(got.Detail, test.want.Detail) {
			t.Errorf("%+v: %+v", test, got)
		}
	}
}
