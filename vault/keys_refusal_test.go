package vault_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

// withOwnKey returns a tenant whose data key is wrapped by the key snapshots.TENANT.own, and whose first key is deleted.
func withOwnKey(t *testing.T, s *vaulttest.Server, tenant string) (h *keyHolder, setting object) {
	h, setting = newKeyHolder(t, s, tenant), object{"key": "snapshots." + tenant + ".own"}
	s.Write(t, "yurt-transit/keys/snapshots."+tenant+".own", nil)
	h.locate("current", setting)
	h.rewrap()
	deleteKey(t, s, "yurt-transit", "snapshots."+tenant)
	return h, setting
}

func testLostSetting(t *testing.T, s *vaulttest.Server) {
	h, setting := withOwnKey(t, s, "mislaid")
	s.Write(t, "yurt-transit/keys/snapshots.mislaid.other", nil)
	for way, lose := range map[string]func(){
		"vault kv delete":          func() { must(s.Root.Logical().Delete("secret/data/yurt-keys/mislaid/current"))(t) },
		"vault kv metadata delete": func() { must(s.Root.Logical().Delete("secret/metadata/yurt-keys/mislaid/current"))(t) },
		"naming another key":       func() { h.locate("current", object{"key": "snapshots.mislaid.other"}) },
		"naming no key":            func() { h.locate("current", object{"key": "snapshots.mislaid.typo"}) },
	} {
		t.Log(way)
		lose()
		h.keys, _ = h.newNode() // which has not cached the setting
		h.want(fault.Unavailable, "yurt-transit/keys/snapshots.mislaid.own")
		h.locate("current", setting)
		h.wantWorking()
	}
	deleteKey(t, s, "yurt-transit", "snapshots.mislaid.own")
	h.wantRevoked()
}

// The first release did not note which key wraps a data key.
func testLostSettingAfterAnUpgrade(t *testing.T, s *vaulttest.Server) {
	h, _ := withOwnKey(t, s, "upgraded")
	ok(t, os.RemoveAll(filepath.Join(h.store, h.tenant, "key-wrappers")))
	h.keys, h.ring = h.newNode()
	h.wantWorking()
	must(s.Root.Logical().Delete("secret/data/yurt-keys/upgraded/current"))(t)
	h.keys, h.ring = h.newNode()
	h.want(fault.Unavailable, "no longer name")
}

func testKeyChangeUnderWay(t *testing.T, s *vaulttest.Server) {
	h := newKeyHolder(t, s, "changing")
	h.locate("current", object{"key": "snapshots.changing.next"})
	h.keys, _ = h.newNode()
	h.want(fault.Unavailable, "snapshots.changing.next")

	s.Write(t, "yurt-transit/keys/snapshots.changing.next", nil)
	h.wantWorking()
	restore := deleteKey(t, s, "yurt-transit", "snapshots.changing")
	h.wantRevoked()
	restore()
	h.wantWorking()

	// This node last saw the data key under the first key, which still opens that.
	h.rewrap()
	deleteKey(t, s, "yurt-transit", "snapshots.changing.next")
	h.wantRevoked()
}

// fronted returns a way to Vault on which answer sees each request first, and may give a status in Vault's place.
func fronted(t *testing.T, s *vaulttest.Server, answer func(*http.Request) (status int)) vault.Config {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(s.Config.Address))(t))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status := answer(r); status != 0 {
			w.WriteHeader(status)
			fmt.Fprintf(w, `{"errors":[%q]}`, http.StatusText(status))
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return vault.Config{Address: server.URL}
}

// The front stands for a standby of the tenant's Vault, which learns of each new token late.
func testLaggingStandby(t *testing.T, s *vaulttest.Server) {
	h := newKeyHolder(t, s, "lagging")
	own, location := startTenantsVault(t, s, h.tenant)
	var lag, behind atomic.Int32 // in requests
	standby := fronted(t, own, func(r *http.Request) int {
		if strings.HasSuffix(r.URL.Path, "/login") {
			behind.Store(lag.Load())
		} else if behind.Add(-1) >= 0 {
			return http.StatusForbidden
		}
		return 0
	})
	location["address"] = standby.Address
	delete(location, "ca_cert")
	h.locate("current", location)
	h.rewrap()
	deleteKey(t, s, "yurt-transit", "snapshots.lagging")

	for _, requests := range []int32{1, 2, 7} {
		lag.Store(requests)
		h.keys, h.ring = h.newNode()
		h.wantWorking()
	}
	lag.Store(1 << 20)
	keys, ring := h.newNode()
	wantFault(t, ring.Check(t.Context(), keys), fault.Unavailable, "does not know the token")

	lag.Store(3)
	deletePolicy(t, own, "yurt-snapshots")
	h.wantRevoked()
}
