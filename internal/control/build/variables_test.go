package build

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"sync"

	nomad "github.com/hashicorp/nomad/api"
)

// fakeVariables serves Nomad's Variables, with check-and-set. Every other list is empty.
func fakeVariables() http.Handler {
	var mu sync.Mutex
	var index uint64
	stored := map[[2]string]nomad.Variable{}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		w.Header().Set("X-Nomad-Index", "1")
		w.Header().Set("X-Nomad-LastContact", "0")
		query := r.URL.Query()
		path, single := strings.CutPrefix(r.URL.Path, "/v1/var/")
		key := [2]string{query.Get("namespace"), path}
		v, found := stored[key]
		var reply any = &v
		switch {
		case !single:
			listed := []nomad.Variable{}
			for key, v := range stored {
				if r.URL.Path == "/v1/vars" && key[0] == query.Get("namespace") && strings.HasPrefix(key[1], query.Get("prefix")) {
					listed = append(listed, v)
				}
			}
			reply = listed
		case query.Has("cas") && query.Get("cas") != strconv.FormatUint(v.ModifyIndex, 10):
			w.WriteHeader(http.StatusConflict)
		case r.Method == http.MethodPut:
			v, index = nomad.Variable{}, index+1
			_ = json.NewDecoder(r.Body).Decode(&v)
			v.ModifyIndex = index
			stored[key] = v
		case r.Method == http.MethodDelete:
			delete(stored, key)
			w.WriteHeader(http.StatusNoContent)
		case !found:
			w.WriteHeader(http.StatusNotFound)
		}
		_ = json.NewEncoder(w).Encode(reply)
	})
}
