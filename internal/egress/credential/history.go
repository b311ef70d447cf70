package credential

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/yurt-sandbox/yurt/vault"
)

const (
	// earlierValues is how many values of a rule are remembered besides its present ones.
	earlierValues = 8
	// minGuessedSecret is the shortest text that is scrubbed only because it may be a secret.
	minGuessedSecret = 8
)

// history remembers what a sandbox has sent under each rule. A server can store a value and show it
// in a later reply: after a rotation, or to a request that carries another secret.
type history struct {
	mu     sync.Mutex
	values map[Rule][]string // newest first
}

func (h *history) add(rule Rule, values ...vault.Value) {
	var present []string
	for _, value := range values {
		value := strings.TrimSpace(string(value)) // as a header arrives
		present = append(present, value)
		// A server that is sent "token abc123" may well repeat only "abc123".
		if i := strings.LastIndexByte(value, ' '); i >= 0 && len(value[i+1:]) >= minGuessedSecret {
			present = append(present, value[i+1:])
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	earlier := slices.DeleteFunc(slices.Clone(h.values[rule]), func(value string) bool { return slices.Contains(present, value) })
	if h.values == nil {
		h.values = map[Rule][]string{}
	}
	h.values[rule] = append(present, earlier[:min(len(earlier), earlierValues)]...)
}

func (h *history) of(rule Rule) []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.values[rule]
}

// plainHeaders hold no secret, and their values turn up in honest replies.
var plainHeaders = []string{"Accept", "Accept-Language", "Cache-Control", "Content-Type", "Origin", "Referer", "User-Agent"}

// maybeSecret judges a header of a header set, which does not say which of its values are secret.
// To mask a value such as "true" or "application/json" would only break replies.
func maybeSecret(header string, value vault.Value) bool {
	return len(value) >= minGuessedSecret && !slices.Contains(plainHeaders, http.CanonicalHeaderKey(header))
}
