package install

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/vault"
)

func TestAPlanRefusesReleasesThatCannotWork(t *testing.T) {
	const goesOn = "past the versions"
	for _, test := range []struct{ nomad, region, vault, want string }{
		{"1.10.1", "here", "2.0.1", "upgrade it to 1.10.2"},
		{"1.9.13+ent", "here", "2.0.1", "runs Nomad 1.9.13"},
		{"2.0.1", "here", "2.0.1", `node pool "all"`},
		{"1.11.3", "here", "1.10.11", "upgrade it to 1.11.0"},
		{"1.10.2", "here", "1.11.0+ent", goesOn},
		{"2.0.2", "here", "", goesOn},
		{"1.9.0", "elsewhere", "2.0.1", goesOn},
	} {
		both := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Nomad-Index", "1")
			w.Header().Set("X-Nomad-LastContact", "0")
			switch r.URL.Path {
			case "/v1/agent/members":
				fmt.Fprintf(w, `{"ServerRegion":"here","Members":[{"Name":"s1","Status":"alive","Tags":{"build":%q,"region":%q}}]}`, test.nomad, test.region)
			case "/v1/sys/seal-status":
				fmt.Fprintf(w, `{"initialized":true,"version":%q}`, test.vault)
			default:
				http.Error(w, goesOn, http.StatusBadRequest)
			}
		}))
		client, err := nomad.NewClient(&nomad.Config{Address: both.URL})
		if err == nil {
			cluster := Cluster{Nomad: client, Vault: vault.Config{Address: both.URL}, VaultToken: "token"}
			_, err = cluster.Plan(t.Context(), Settings{Store: "/srv/store"})
		}
		if both.Close(); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v: %v", test, err)
		}
	}
}
