package vault

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

// The file has each path in Vault that the API writes, with what it writes there.
func TestFormatsInVault(t *testing.T) {
	written := map[string]object{}
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		path := regexp.MustCompile(`/headers-\d+-[a-z0-9]+$`).ReplaceAllString(r.URL.Path, "/headers-TIME-RANDOM")
		reply := object{"hmac": "vault:v1:a2V5"}
		switch {
		case r.Method != http.MethodGet:
			var body object
			_ = json.NewDecoder(r.Body).Decode(&body)
			written[path] = body
		case written[path] == nil:
			w.WriteHeader(http.StatusNotFound)
			return
		default:
			reply = object{"current_version": 1, "custom_metadata": written[path]["custom_metadata"]}
		}
		_ = json.NewEncoder(w).Encode(object{"data": reply})
	}))
	defer mock.Close()
	a, err := NewAPI(Config{Address: mock.URL}, "token")
	if err != nil {
		t.Fatal(err)
	}
	hosts := []string{"api.example.com", "*.example.org:8443"}
	bindings := []Binding{
		{Hosts: hosts, Scheme: SchemeBearer, Methods: []string{"GET", "POST"}, Paths: []string{"/a/*", "/b"}},
		{Hosts: hosts, Scheme: SchemeBasic, Username: "user"},
		{Hosts: hosts, Scheme: SchemeHeader, Header: "X-Key"},
		{Hosts: hosts, Scheme: SchemeQuery, Param: "key"},
		{Hosts: hosts, Scheme: SchemeSigV4, Username: "AKID", Region: "eu-west-1", Service: "s3"},
		{Hosts: hosts, Scheme: SchemePlaceholder},
	}
	if err := golden.AllSet(bindings); err != nil {
		t.Error(err)
	}
	for _, binding := range bindings {
		read, err := a.PutSecret(t.Context(), "acme", string(binding.Scheme), "value", binding)
		golden.Equal(t, read.Binding, err, binding)
	}
	owner, metadata := Owner{Tenant: "acme", KeyID: "key"}, map[string]string{"team": "a"}
	secret, err := a.CreateKeySecret(t.Context(), owner, "token", "value", metadata)
	golden.Equal(t, secret.Metadata, err, metadata)
	set, err := a.PutHeaderSet(t.Context(), owner, "www.example.com", map[string]string{"X-Key": "${e2b.secrets.token}"})
	golden.Equal(t, strings.HasPrefix(set, "headers-"), err, true)
	key, err := a.TokenKey(t.Context(), "acme")
	golden.Equal(t, string(key), err, "key")

	golden.Written(t, golden.Files{"writes.json": written})
	golden.Complete(t, golden.Files{
		"header-set.json":  headerSetData{Format: formatVersion, KeyID: "key", Host: "www.example.com", Headers: map[string]string{"X-Key": "value"}},
		"saved-token.json": savedToken{Version: savedVersion, Ciphertext: "vault:v1:text"},
		"names.json": map[string]string{
			"id of a key's secret": secret.ID, "store's credentials": a.storeKeys().data(), "interception CA": caMount("acme"),
			"key for sessions": sessionKey("acme"), "key for snapshots": snapshotKey("acme"), "saved token": savedFile,
		},
	})
}

// The store notes by name which key wraps each data key.
func TestFormatOfAKeysSetting(t *testing.T) {
	keys := &Keys{node: new(Node), tenant: "acme"}
	own, err := keys.parseLocation(golden.From[object](t, ".", "key-setting.json"))
	golden.Equal(t, own, err, keyLocation{
		authRole: authRole{address: "https://vault.example.com/", caCert: "certificate", namespace: "team", jwtMount: "jwt", role: "role"}, mount: "mount", key: "key",
	})
	operators, err := keys.parseLocation(nil)
	if err != nil {
		t.Fatal(err)
	}
	golden.Complete(t, golden.Files{"key-names.json": []string{own.name(), operators.name()}})
}
