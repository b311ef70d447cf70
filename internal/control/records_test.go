package control

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

func wantFault(t testing.TB, err error, code fault.Code, text string) {
	t.Helper()
	if fault.CodeOf(err) != code || !strings.Contains(fault.Public(err).Message, text) {
		t.Errorf("got error %v (%s), want %s with %q", err, fault.CodeOf(err), code, text)
	}
}

func TestKeyWorksAtOnceAndStopsWhenRevoked(t *testing.T) {
	n := newTenancy(t)
	c, ctx := n.replica(), t.Context()
	secret := must(auth.CreateKey(ctx, server.root, n.name, "ci"))(t)
	tenant, key, err := c.Keys.Authenticate(ctx, secret)
	if err != nil || tenant != n.name || key.Name != "ci" {
		t.Fatalf("Authenticate = %q, %+v, %v", tenant, key, err)
	}
	stored, _, err := server.root.Variables().Read(auth.KeysPrefix+hexid.Digest(secret), nomadcall.Query(ctx, n.name))
	if check(t, err); strings.Contains(stored.AsJSON(), secret[4:]) {
		t.Errorf("the key is stored in clear: %s", stored.AsJSON())
	}
	for wrong, text := range map[string]string{"": "no API key", "../x": "malformed", "e2b_" + hexid.Random(20): "wrong or has been revoked"} {
		_, _, err := c.Keys.Authenticate(ctx, wrong)
		wantFault(t, err, fault.Unauthenticated, text)
	}

	n.background(c.Watch)
	eventually(t, "the watch to start", c.Ready)
	check(t, auth.RevokeKey(ctx, server.root, n.name, secret))
	eventually(t, "the key to be refused", func() bool {
		_, _, err := c.Keys.Authenticate(ctx, secret)
		return fault.CodeOf(err) == fault.Unauthenticated
	})
}

func TestKeyIsNotBelievedWithoutWordFromNomad(t *testing.T) {
	n := newTenancy(t)
	c, ctx := n.replica(), t.Context()
	secret := must(auth.CreateKey(ctx, server.root, n.name, "ci"))(t)
	_, _, err := c.Keys.Authenticate(ctx, secret)
	check(t, err)
	check(t, auth.RevokeKey(ctx, server.root, n.name, secret))
	_, _, err = c.Keys.Authenticate(ctx, secret)
	wantFault(t, err, fault.Unauthenticated, "revoked")
}

func TestAnotherReplicaFindsAndListsANewSandbox(t *testing.T) {
	n := newTenancy(t)
	writer, reader, ctx := n.replica(), n.replica(), t.Context()
	r := n.sandbox()
	_, err := reader.Tracker.Find(ctx, r.ID)
	wantFault(t, err, fault.SandboxNotFound, r.ID)

	r.Metadata = map[string]string{"a": "b"}
	check(t, writer.Tracker.Insert(ctx, r))
	if got := must(reader.Tracker.Find(ctx, r.ID))(t); got.Metadata["a"] != "b" {
		t.Errorf("Find = %+v", got)
	}
	if got := must(n.replica().Tracker.Select(ctx, n.name, records.Selection{}))(t); len(got) != 1 || got[0].Live == nil {
		t.Errorf("List = %+v, want the sandbox", got)
	}
	if got := must(reader.Tracker.Select(ctx, "other", records.Selection{}))(t); len(got) != 0 {
		t.Errorf("another tenant's list = %+v", got)
	}

	check(t, n.node.Destroy(ctx, r.ID))
	if got := must(reader.Tracker.Select(ctx, n.name, records.Selection{}))(t); len(got) != 0 {
		t.Errorf("List = %+v, though the node has ended it", got)
	}
}

func TestKnownSandboxIsFoundWithoutNomadOrItsNode(t *testing.T) {
	n := newTenancy(t)
	c, r := n.replica(), n.sandbox()
	check(t, n.replica().Tracker.Insert(t.Context(), r))
	must(c.Tracker.Find(t.Context(), r.ID))(t)

	c.Nomad.SetSecretID("00000000-0000-0000-0000-000000000000")
	n.node.sandboxes.Clear()
	must(c.Tracker.Find(t.Context(), r.ID))(t)
	must(c.Nodes.Client(t.Context(), r.NodeID))(t)
}

func TestRecordCannotNameAnotherTenantsSandbox(t *testing.T) {
	n := newTenancy(t)
	r := n.sandbox()
	n.node.sandboxes.Store(r.ID, nodeapi.Sandbox{ID: r.ID, Tenant: "other", Pool: "p", State: nodeapi.Running})
	for _, r.Tenant = range []string{n.name, "other"} {
		_, _, err := server.root.Variables().Update(&nomad.Variable{
			Path: records.Prefix + r.ID, Items: nomad.VariableItems{nomadvar.VersionItem: "1", nomadvar.ValueItem: string(encode(r))},
		}, nomadcall.Write(t.Context(), n.name))
		check(t, err)
		_, err = n.replica().Tracker.Find(t.Context(), r.ID)
		wantFault(t, err, fault.SandboxNotFound, r.ID)
		if got := must(n.replica().Tracker.Select(t.Context(), n.name, records.Selection{}))(t); len(got) != 0 {
			t.Errorf("List = %+v", got)
		}
	}
}

func TestRecordOfANewerReleaseIsRefusedAndKept(t *testing.T) {
	n := newTenancy(t)
	c, r, ctx := n.replica(), n.sandbox(), t.Context()
	_, _, err := server.root.Variables().Create(&nomad.Variable{
		Path: records.Prefix + r.ID, Items: nomad.VariableItems{nomadvar.VersionItem: "2", nomadvar.ValueItem: "{}"},
	}, nomadcall.Write(ctx, n.name))
	check(t, err)
	if _, err := c.Tracker.Find(ctx, r.ID); err == nil || !strings.Contains(err.Error(), `format version "2"`) {
		t.Errorf("Find gave %v", err)
	}
	n.node.sandboxes.Clear()
	check(t, newKeeper(c, nil).Round(ctx))
	_, _, err = server.root.Variables().Read(records.Prefix+r.ID, nomadcall.Query(ctx, n.name))
	check(t, err)
}

func TestRecordOfVersion1StaysReadable(t *testing.T) {
	const stored = `{"id":"i1","tenant":"t","key_id":"k","pool":"p","job_id":"j","alloc_id":"a","node_id":"n",` +
		`"template":"base","started_at":"2026-01-02T03:04:05Z","metadata":{"a":"b"},` +
		`"ingress":{"private":true,"host":"h","tls_ports":[443]},"egress":{"digest":"d","note":"n","header_sets":["s"]},"request":"r"}`
	var r lifecycle.Record
	check(t, nomadvar.Decode(&nomad.Variable{Items: nomad.VariableItems{"version": "1", "value": stored}}, &r))
	if again := must(json.Marshal(r))(t); string(again) != stored {
		t.Errorf("the record reads back as\n%s", again)
	}
}

func TestAnUpdateCannotChangeARecordsPhase(t *testing.T) {
	w := newWorld(t)
	r := w.create("state")
	if w.replica().Records.Update(t.Context(), w.name, r.ID, func(r *lifecycle.Record) { r.Suspicion.Since = time.Now() }) == nil {
		t.Error("the update was stored")
	}
}
