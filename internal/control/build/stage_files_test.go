package build

import (
	"context"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/guest/envd/filesystempb"
)

// listing returns a guest in which every directory has these names.
func listing(t *testing.T, names ...string) *stepRunner {
	reply := &filesystempb.ListDirResponse{}
	for _, name := range names {
		reply.Entries = append(reply.Entries, &filesystempb.Entry{Name: name})
	}
	list := connect.NewUnaryHandlerSimple("/filesystem.Filesystem/ListDir",
		func(context.Context, *filesystempb.ListDirRequest) (*filesystempb.ListDirResponse, error) {
			return reply, nil
		})
	guest := httptest.NewServer(list)
	t.Cleanup(guest.Close)
	return &stepRunner{guest: envd.NewClient(guest.Client(), guest.URL)}
}

func TestAPatternMatchesWithinBounds(t *testing.T) {
	if got, err := listing(t, "a", "b.txt").glob(t.Context(), "x/[ac]/*.txt"); err != nil || !slices.Equal(got, []string{"/x/a/b.txt"}) {
		t.Errorf("got %q, %v", got, err)
	}
	for name, guest := range map[string]*stepRunner{
		"many": listing(t, slices.Repeat([]string{"a"}, 200)...), "long": listing(t, strings.Repeat("a", 3000)),
	} {
		if got, err := guest.glob(t.Context(), "/*/*"); err == nil || !strings.Contains(err.Error(), "copy their directory") {
			t.Errorf("%s: got %d paths, and %v", name, len(got), err)
		}
	}
}
