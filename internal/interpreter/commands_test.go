package interpreter

import (
	"reflect"
	"slices"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

func TestABuildsOwnStartCommandKeepsTheServer(t *testing.T) {
	own := guest.Settings{Start: []string{"serve", "a b"}, Ready: []string{"check"}}
	kept := Keep(Settings(), own)
	if !startsServer(kept.Start) || !slices.Equal(kept.Start[4:], own.Start) || !slices.Equal(kept.Ready[4:], own.Ready) {
		t.Errorf("got %+v", kept)
	}
	for name, c := range map[string]struct{ base, built, want guest.Settings }{
		"another base":        {guest.Settings{Start: []string{"other"}}, own, own},
		"nothing new":         {Settings(), Settings(), Settings()},
		"removed":             {Settings(), guest.Settings{Start: []string{}}, guest.Settings{Start: []string{}}},
		"built on, unchanged": {kept, kept, kept},
		"built on, replaced":  {kept, own, kept},
	} {
		if got := Keep(c.base, c.built); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
