package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func TestE2BNetworkRulesAndSecrets(t *testing.T) {
	t.Parallel()
	s, internet, canary := e2bStack(t), stack.Net(t), rand.Text()

	var notes sync.Map
	site := http.NewServeMux()
	site.HandleFunc("/note/{id}", func(_ http.ResponseWriter, r *http.Request) { notes.Store(r.PathValue("id"), r.Header) })
	site.HandleFunc("/noted/{id}", func(w http.ResponseWriter, r *http.Request) {
		header, _ := notes.Load(r.PathValue("id"))
		_ = json.NewEncoder(w).Encode(header)
	})
	site.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) { _ = r.Header.Write(w) })
	addr := internet.Serve(t, site, "one.e2b.example", "sub.one.e2b.example")
	internet.Serve(t, site, "two.e2b.example")

	pytest(t, "newest", append(s.Environ(), "SITE_ADDR="+addr.String(), "CANARY="+canary, "NEIGHBOUR_API_KEY="+s.NewKey(t).Key), "test_network.py")

	err := filepath.WalkDir(filepath.Dir(s.LogFile(stack.API)), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		if bytes.Contains(content, []byte(canary)) {
			t.Errorf("%s holds a header's value", path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
