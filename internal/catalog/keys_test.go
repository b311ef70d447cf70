package catalog

import (
	"reflect"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

func TestARestrictedKeyKeepsItsRightsAndIsHiddenFromOlderReleases(t *testing.T) {
	n := newTenancy(t)
	c, ctx := n.replica(), t.Context()
	for _, want := range []Key{
		{Rights: Rights{Role: Viewer}},
		{Rights: Rights{Role: User, Pools: []string{"p"}, Secrets: []string{}, Own: true}},
		{ExpiresAt: time.Now().Add(time.Hour)},
	} {
		secret, made, err := IssueKey(ctx, server.root, n.name, want)
		check(t, err)
		if _, got, err := c.Authenticate(ctx, secret); err != nil || !reflect.DeepEqual(got.Rights, want.Rights) {
			t.Errorf("%+v came back as %+v, %v", want, got, err)
		}
		if rows := must(c.keys.lookup(ctx, digest(secret)))(t); len(rows) > 0 {
			t.Errorf("a release that knows no rights finds %+v", want)
		}
		if _, valid, err := c.ValidKey(ctx, n.name, made.ID); !valid || len(must(ListKeys(ctx, server.root, n.name))(t)) != 1 {
			t.Errorf("the key is not valid, or not listed: %v", err)
		}
		wantFault(t, RevokeKeyByID(ctx, server.root, "default", made.ID), fault.NotFound, "has no key")
		check(t, RevokeKeyByID(ctx, server.root, n.name, made.ID))
		if _, valid, err := c.ValidKey(ctx, n.name, made.ID); valid || err != nil {
			t.Errorf("a revoked key is valid: %t, %v", valid, err)
		}
		_, _, err = c.Authenticate(ctx, secret)
		wantFault(t, err, fault.Unauthenticated, "revoked")
	}
}

func TestAnExpiredKeyIsRefused(t *testing.T) {
	n := newTenancy(t)
	c, ctx := n.replica(), t.Context()
	secret, made, err := IssueKey(ctx, server.root, n.name, Key{ExpiresAt: time.Now()})
	check(t, err)
	_, _, err = c.Authenticate(ctx, secret)
	wantFault(t, err, fault.Unauthenticated, "expired")
	if _, valid, err := c.ValidKey(ctx, n.name, made.ID); valid || err != nil {
		t.Errorf("it is valid: %t, %v", valid, err)
	}
}

func TestRights(t *testing.T) {
	if old := (Rights{}); !old.Has(Admin) || !old.HasPool("p") || !old.HasSecret("s") {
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
