package golden

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestEachKindOfChangeIsCaught(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file.json")
	if err := os.WriteFile(path, []byte(`{"B": 2, "A": 1}`), 0o600); err != nil {
		t.Fatal(err)
	}
	type swapped struct {
		A int `json:"B"`
		B int `json:"A"`
	}
	type added struct {
		A, B int
		C    int `json:",omitempty"`
	}
	for name, c := range map[string]struct {
		sample                     any
		complete, encodes, decodes bool
	}{
		"unchanged":     {struct{ A, B int }{1, 2}, true, true, true},
		"renamed":       {struct{ A, C int }{1, 2}, true, false, false},
		"dropped":       {struct{ A int }{1}, true, false, false},
		"swapped":       {swapped{1, 2}, true, false, false},
		"added":         {added{1, 2, 0}, false, true, true},
		"added and set": {added{1, 2, 3}, true, false, false},
	} {
		got := [...]error{complete(path, c.sample), encodes(path, c.sample), decodes(path, c.sample)}
		if (got[0] == nil) != c.complete || (got[1] == nil) != c.encodes || (got[2] == nil) != c.decodes {
			t.Errorf("%s: %v", name, got)
		}
	}
	if encodes(path+".missing", 1) == nil {
		t.Error("a missing file passes")
	}
}

func TestAZeroFieldIsFoundAtAnyDepth(t *testing.T) {
	type pair struct{ A, B int }
	for _, sample := range []any{
		struct{ pair }{pair{A: 1}}, struct{ P *pair }{}, &pair{A: 1}, []pair{}, []pair{{A: 1}, {A: 2}},
		map[string]pair{"k": {B: 1}}, struct{ V any }{pair{A: 1}}, struct{ T time.Time }{},
	} {
		if AllSet(sample) == nil {
			t.Errorf("%#v passes", sample)
		}
	}
	if err := AllSet([]pair{{A: 1}, {B: 1}}); err != nil {
		t.Error(err)
	}
}
