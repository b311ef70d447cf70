package control

import (
	"reflect"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
)

func TestARestrictedKeyKeepsItsRightsAndIsHiddenFromOlderReleases(t *testing.T) {
	n := newTenancy(t)
	c, ctx := n.replica(), t.Context()
	for _, want := range []auth.Key{
		{Rights: auth.Rights{Role: auth.Viewer}},
		{Rights: auth.Rights{Role: auth.User, Pools: []string{"p"}, Secrets: []string{}, Own: true}},
		{ExpiresAt: time.Now().Add(time.Hour)},
	} {
		secret, made, err := auth.IssueKey(ctx, server.root, n.name, want)
		check(t, err)
		if _, got, err := c.Keys.Authenticate(ctx, secret); err != nil || !reflect.DeepEqual(got.Rights, want.Rights) {
			t.Errorf("%+v came back as %+v, %v", want, got, err)
		}
		if rows := must(c.Keys.Table.Lookup(ctx, hexid.Digest(secret)))(t); len(rows) > 0 {
			t.Errorf("a release that knows no rights finds %+v", want)
		}
		if _, valid, err := c.Keys.ValidKey(ctx, n.name, made.ID); !valid || len(must(auth.ListKeys(ctx, server.root, n.name))(t)) != 1 {
			t.Errorf("the key is not valid, or not listed: %v", err)
		}
		wantFault(t, auth.RevokeKeyByID(ctx, server.root, "default", made.ID), fault.NotFound, "has no key")
		check(t, auth.RevokeKeyByID(ctx, server.root, n.name, made.ID))
		if _, valid, err := c.Keys.ValidKey(ctx, n.name, made.ID); valid || err != nil {
			t.Errorf("a revoked key is valid: %t, %v", valid, err)
		}
		_, _, err = c.Keys.Authenticate(ctx, secret)
		wantFault(t, err, fault.Unauthenticated, "revoked")
	}
}

func TestAnExpiredKeyIsRefused(t *testing.T) {
	n := newTenancy(t)
	c, ctx := n.replica(), t.Context()
	secret, made, err := auth.IssueKey(ctx, server.root, n.name, auth.Key{ExpiresAt: time.Now()})
	check(t, err)
	_, _, err = c.Keys.Authenticate(ctx, secret)
	wantFault(t, err, fault.Unauthenticated, "expired")
	if _, valid, err := c.Keys.ValidKey(ctx, n.name, made.ID); valid || err != nil {
		t.Errorf("it is valid: %t, %v", valid, err)
	}
}
