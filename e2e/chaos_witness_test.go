package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// beatScript brings the witness its last token each second, and gets the next.
const beatScript = `token=0
exec 4<> <(:)
while :; do
	if exec 3<>/dev/tcp/witness.example.com/80; then
		printf 'GET /%s/%s HTTP/1.0\r\nHost: witness.example.com\r\n\r\n' "$(</proc/sys/kernel/hostname)" $token >&3
		while read -rt 10 word value <&3; do [[ $word != token ]] || token=$value; done
		exec 3>&-
	fi
	read -rt 1 <&4
done 2>/dev/null`

// chainWitness sees a sandbox that runs twice. A VM that goes on from a snapshot brings a token that was spent, or the newest.
// One that brings an older token which was never spent has been running beside the VM that got the newer ones.
type chainWitness struct {
	mu      sync.Mutex
	issued  int
	unspent map[int]string // to the sandbox that got it
	newest  map[string]int
}

func newChainWitness(t testing.TB) *chainWitness {
	w := &chainWitness{unspent: map[int]string{}, newest: map[string]int{}}
	stack.Net(t).Serve(t, http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		id, text, _ := strings.Cut(request.URL.Path[1:], "/")
		token, _ := strconv.Atoi(text)
		next, twice := w.exchange(id, token)
		if twice {
			t.Errorf("sandbox %s runs twice: %s brought token %d", id, request.RemoteAddr, token)
		}
		fmt.Fprintln(reply, "token", next)
	}), "witness.example.com")
	return w
}

func (w *chainWitness) exchange(id string, token int) (next int, twice bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.unspent[token] == id {
		twice = w.newest[id] != token
		delete(w.unspent, token)
	}
	w.issued++
	w.unspent[w.issued], w.newest[id] = id, w.issued
	return w.issued, twice
}

func (w *chainWitness) newestOf(id string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.newest[id]
}

func (w *chainWitness) heard() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.issued
}

func TestChainWitnessTellsACopyFromARecovery(t *testing.T) {
	w := &chainWitness{unspent: map[int]string{}, newest: map[string]int{}}
	atSnapshot, _ := w.exchange("a", 0)
	original, _ := w.exchange("a", atSnapshot)
	if _, twice := w.exchange("a", atSnapshot); twice {
		t.Error("a recovery was taken for a second copy")
	}
	if _, twice := w.exchange("a", original); !twice {
		t.Error("the original ran on unnoticed")
	}
}
