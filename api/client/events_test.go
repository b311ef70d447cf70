package client

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
)

// watch follows an API that gives each connection the next of its replies. An empty one is a proxy's 502.
func watch(t *testing.T, handled error, replies ...string) (ids, cursors []string, _ error) {
	t.Helper()
	asked := make(chan string, len(replies))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply := replies[len(asked)]
		if asked <- r.URL.Query().Get("after"); reply == "" {
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprint(w, reply)
	}))
	defer server.Close()
	c, err := New(server.URL, "key")
	if err != nil {
		t.Fatal(err)
	}
	err = c.Events(t.Context(), EventsRequest{Follow: true}, func(e model.SandboxEvent) error {
		ids = append(ids, e.ID)
		return handled
	})
	for len(asked) > 0 {
		cursors = append(cursors, <-asked)
	}
	return ids, cursors, err
}

func frame(id int) string { return fmt.Sprintf("id: %d\ndata: {\"id\":\"%[1]d\"}\n\n", id) }

func TestEventsGoOnFromWhereTheStreamBroke(t *testing.T) {
	ids, cursors, err := watch(t, nil,
		"id: 4\n\n",
		frame(5)+"id: 6\ndata: {\"id\":",
		"",
		frame(6)+"id: 9\n\nevent: error\ndata: {\"code\":\"unavailable\"}\n\n",
		frame(10)+"event: unheard-of\ndata: 1\n\nevent: error\ndata: {\"code\":\"events_expired\"}\n\n",
	)
	if !slices.Equal(ids, []string{"5", "6", "10"}) || !slices.Equal(cursors, []string{"", "4", "5", "5", "9"}) || Code(err) != model.CodeEventsExpired {
		t.Errorf("got the events %q by the cursors %q, and then %v", ids, cursors, err)
	}
}

func TestEventsStopAtWhatAnotherTryWouldNotMend(t *testing.T) {
	if _, _, err := watch(t, nil, ""); err == nil {
		t.Error("a stream that never opened gave no error")
	}
	full := errors.New("disk full")
	if ids, _, err := watch(t, full, "id: 0\n\n"+frame(1)+frame(2)); len(ids) != 1 || !errors.Is(err, full) {
		t.Errorf("got %q and %v", ids, err)
	}
	if ids, _, err := watch(t, nil, frame(1)+"id: 1\nevent: end\ndata: {}\n\n"); len(ids) != 1 || err != nil {
		t.Errorf("got %q and %v", ids, err)
	}
}
