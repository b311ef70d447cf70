package auth

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

func TestRights(t *testing.T) {
	if none := (Caller{}); none.Has(Viewer) || none.HasPool("p") || none.HasSecret("s") || none.Sees("", "") || none.SeesAll() {
		t.Error("the zero value has a right")
	}
	if old := (Key{}).Granted(); !old.Has(Admin) || !old.HasPool("p") || !old.HasSecret("s") {
		t.Error("a key from before roles lacks a right")
	}
	if (Rights{Role: "later"}).Has(Viewer) || (Rights{Role: User}).Has("") || (Rights{Role: Viewer}).Has(User) {
		t.Error("a role has more than it should")
	}
	for _, bad := range []Rights{{Role: "root"}, {Own: true}, {Role: Admin, Secrets: []string{}}, {Role: Viewer, Own: true}, {Role: User, Pools: []string{""}}} {
		if fault.CodeOf(bad.Validate()) != fault.Invalid {
			t.Errorf("%+v is taken", bad)
		}
	}
}
