package credential_test

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/yurt-sandbox/yurt/internal/egress/credential"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

const value = "v4lue/with+signs"

var hosts = []string{"api.test"}

// echo is a server that replies with the request, and a text that it has stored.
type echo struct {
	got    *http.Request
	stored string
}

func (e *echo) RoundTrip(req *http.Request) (*http.Response, error) {
	e.got = req
	dump, err := httputil.DumpRequest(req, true)
	body := string(dump) + "\n" + base64.StdEncoding.EncodeToString(dump) + "\n" + e.stored
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}, err
}

type fixture struct {
	*vaulttest.Server
	broker *credential.Sandbox
	server echo
}

func (f *fixture) open(t *testing.T, brokers *credential.Brokers, tenant string) *credential.Sandbox {
	return brokers.Open(f.Sandbox(t, tenant))
}

// request takes "METHOD URL", then headers as "Name: value", then perhaps a body.
func request(t *testing.T, line string, rest ...string) *http.Request {
	method, url, _ := strings.Cut(line, " ")
	req, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range rest {
		if name, value, ok := strings.Cut(text, ": "); ok {
			req.Header.Add(name, value)
		} else {
			req.Body = io.NopCloser(strings.NewReader(text))
		}
	}
	return req
}

func secrets(names ...string) (rules []credential.Rule) {
	for _, name := range names {
		rules = append(rules, credential.Rule{Secret: name, HeaderSet: strings.HasPrefix(name, "headers-")})
	}
	return rules
}

// send returns the reply that the guest gets, and the names for the audit line.
func (f *fixture) send(t *testing.T, req *http.Request, names ...string) (reply string, used []string) {
	t.Helper()
	before := fmt.Sprint(req.URL, req.Header)
	injection, err := f.broker.Inject(t.Context(), req, secrets(names...))
	if err != nil {
		t.Fatal(err)
	}
	resp, err := injection.Send(&f.server)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if after := fmt.Sprint(resp.Request.URL, resp.Request.Header); after != before {
		t.Errorf("the gateway's request changed from %s to %s", before, after)
	}
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(body), injection.Secrets()
}

func (f *fixture) refused(t *testing.T, req *http.Request, code fault.Code, text string, names ...string) {
	t.Helper()
	_, err := f.broker.Inject(t.Context(), req, secrets(names...))
	wantFault(t, err, code, text)
}

func wantFault(t *testing.T, err error, code fault.Code, text string) {
	t.Helper()
	if fault.CodeOf(err) != code || !strings.Contains(fault.Public(err).Message, text) {
		t.Errorf("got %v, want %s with %q", err, code, text)
	}
}

func basic(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }

func TestBroker(t *testing.T) {
	f := &fixture{Server: vaulttest.Start(t)}
	f.broker = f.open(t, credential.NewBrokers(f.Node(t)), vaulttest.Tenant)
	t.Run("schemes", f.testSchemes)
	t.Run("placeholders elsewhere", f.testPlaceholdersElsewhere)
	t.Run("several secrets", f.testSeveralSecrets)
	t.Run("refusals", f.testRefusals)
	t.Run("earlier values", f.testEarlierValues)
	t.Run("spaces around a value", f.testSpaces)
	t.Run("header sets", f.testHeaderSets)
	t.Run("sigv4", f.testSigV4)
	t.Run("check", f.testCheck)
	t.Run("certificates", f.testCertificates)
}

func (f *fixture) testSchemes(t *testing.T) {
	ph := credential.Placeholder("s")
	for _, c := range []struct {
		binding      vault.Binding
		query, guest string
		want         string
	}{
		{vault.Binding{}, "", "Authorization: the guest's", "Authorization: Bearer " + value},
		{vault.Binding{Scheme: "basic", Username: "git"}, "", "A: b", "Authorization: " + basic("git:"+value)},
		{vault.Binding{Scheme: "header", Header: "x-key"}, "", "X-Key: the guest's", "X-Key: " + value},
		{vault.Binding{Scheme: "query", Param: "key"}, "?z=%7e&k%65y=mine&a", "A: b", "GET /?z=%7e&a&key=v4lue%2Fwith%2Bsigns "},
		{vault.Binding{}, "", "X-Api-Key: " + ph, "Host: api.test\r\nAccept-Encoding: identity\r\nX-Api-Key: " + value},
		{vault.Binding{}, "", "Authorization: token " + ph, "Authorization: token " + value},
		{vault.Binding{}, "", "Authorization: " + basic("me:"+ph), "Authorization: " + basic("me:"+value)},
		{vault.Binding{}, "", "Authorization: " + basic(ph+":"), "Authorization: " + basic(value+":")},
		{vault.Binding{Scheme: "basic", Username: "git"}, "", "Authorization: " + basic("me:"+ph), "Authorization: " + basic("git:"+value)},
		{vault.Binding{Scheme: "placeholder", Header: "X-Own"}, "", "X-Own: Key " + ph, "X-Own: Key " + value},
		{vault.Binding{Scheme: "placeholder", Param: "key"}, "?key=" + ph, "A: b", "GET /?key=v4lue%2Fwith%2Bsigns "},
	} {
		c.binding.Hosts = hosts
		f.Put(t, "s", value, c.binding)
		reply, used := f.send(t, request(t, "GET https://api.test/"+c.query, c.guest), "s")
		sent, _ := httputil.DumpRequest(f.server.got, false)
		if !strings.Contains(string(sent), c.want) || strings.Contains(string(sent), "guest's") || !slices.Equal(used, []string{"s"}) {
			t.Errorf("%+v: sent %q with %v, want %q", c.binding, sent, used, c.want)
		}
		lines := strings.Split(reply, "\n")
		decoded, _ := base64.StdEncoding.DecodeString(lines[len(lines)-2])
		if strings.Contains(reply, c.want) || len(decoded) != len(sent) || strings.Contains(string(decoded), c.want) {
			t.Errorf("%+v: the guest got back %q", c.binding, reply)
		}
	}
}

func (f *fixture) testPlaceholdersElsewhere(t *testing.T) {
	f.Put(t, "s", value, vault.Binding{Hosts: hosts, Scheme: vault.SchemePlaceholder})
	ph := credential.Placeholder("s")
	_, used := f.send(t, request(t, "POST https://api.test/"+ph+"?title="+ph, "User-Agent: "+ph, "Idempotency-Key: "+ph, "X-Api-Key: x"+ph, ph), "s")
	if sent, _ := httputil.DumpRequest(f.server.got, true); strings.Count(string(sent), ph) != 6 || strings.Contains(string(sent), "v4lue") || len(used) > 0 {
		t.Errorf("sent %q with %v", sent, used)
	}
}

func (f *fixture) testSeveralSecrets(t *testing.T) {
	f.Put(t, "a", "value-of-a", vault.Binding{Hosts: hosts, Paths: []string{"/a/*", "/both"}})
	f.Put(t, "b", "value-of-b", vault.Binding{Hosts: hosts, Paths: []string{"/b/*", "/both"}})
	for _, c := range []struct{ path, guest, want string }{
		{"/a/1", "", "a"}, {"/b/1", "", "b"}, {"/both", "", "a"}, {"/both", "Bearer " + credential.Placeholder("b"), "b"},
	} {
		_, used := f.send(t, request(t, "GET https://api.test"+c.path, "Authorization: "+c.guest), "a", "b", "a")
		if got := f.server.got.Header.Get("Authorization"); got != "Bearer value-of-"+c.want || !slices.Equal(used, []string{c.want}) {
			t.Errorf("%s got %q and %v", c.path, got, used)
		}
	}
	f.refused(t, request(t, "GET https://api.test/c"), fault.Forbidden, "limited to the paths", "a", "b")
}

func (f *fixture) testRefusals(t *testing.T) {
	f.Put(t, "s", value, vault.Binding{Hosts: hosts})
	f.refused(t, request(t, "GET http://api.test/"), fault.Forbidden, "only over HTTPS", "s")
	f.refused(t, request(t, "GET https://other.test/"), fault.Forbidden, "not bound to other.test", "s")
	f.refused(t, request(t, "TRACE https://api.test/"), fault.Forbidden, "TRACE", "s")
	f.refused(t, request(t, "GET https://api.test/"), fault.NotFound, `"missing" does not exist`, "s", "missing")
	forged := request(t, "GET https://api.test/")
	forged.Host = "other.test"
	f.refused(t, forged, fault.Forbidden, "a host other than", "s")

	// A key's holder adds a method override with a secret, or a header set, of their own.
	f.Put(t, "readonly", value, vault.Binding{Hosts: hosts, Methods: []string{"get"}})
	f.Put(t, "override", "DELETE", vault.Binding{Hosts: hosts, Scheme: vault.SchemeQuery, Param: "_method"})
	set := f.headerSet(t, "key1", map[string]string{"X-HTTP-Method-Override": "DELETE"})
	f.send(t, request(t, "GET https://api.test/"), "readonly")
	f.refused(t, request(t, "GET https://api.test/"), fault.Forbidden, "limited to the methods GET", "readonly", "override")
	f.refused(t, request(t, "GET https://api.test/"), fault.Forbidden, "limited to the methods GET", "readonly", set)
}

func (f *fixture) testEarlierValues(t *testing.T) {
	f.Put(t, "rotated", "token first-value", vault.Binding{Hosts: hosts})
	f.send(t, request(t, "GET https://api.test/"), "rotated")
	f.Put(t, "rotated", "second-value", vault.Binding{Hosts: hosts})
	f.server.stored = "you once sent first-value"
	defer func() { f.server.stored = "" }()
	if reply, _ := f.send(t, request(t, "GET https://api.test/"), "rotated"); !strings.HasSuffix(reply, "you once sent ***********") {
		t.Errorf("got %q", reply)
	}
}

func (f *fixture) testSpaces(t *testing.T) {
	f.Put(t, "spaced", " password ", vault.Binding{Hosts: hosts, Scheme: vault.SchemeBasic, Username: "me"})
	f.send(t, request(t, "GET https://api.test/"), "spaced")
	if _, password, _ := f.server.got.BasicAuth(); password != " password " {
		t.Errorf("the server got the password %q", password)
	}
	// A header loses them on its way, so it comes back without.
	set := f.headerSet(t, "key1", map[string]string{"X-Key": "a-pasted-key "})
	if reply, _ := f.send(t, request(t, "GET https://api.test/"), set); !strings.Contains(reply, "X-Key: ************\r\n") {
		t.Errorf("the guest got back %q", reply)
	}
}

func (f *fixture) headerSet(t *testing.T, key string, headers map[string]string) string {
	id, err := f.API.PutHeaderSet(t.Context(), vault.Owner{Tenant: vaulttest.Tenant, KeyID: key}, "api.test", headers)
	if err != nil {
		t.Fatal(err)
	}
	return id
}

func (f *fixture) testHeaderSets(t *testing.T) {
	owner := vault.Owner{Tenant: vaulttest.Tenant, KeyID: "key1"}
	for name, value := range map[string]vault.Value{"mine": "my-value", "nested": "${e2b.secrets.mine}"} {
		if _, err := f.API.CreateKeySecret(t.Context(), owner, name, value, nil); err != nil {
			t.Fatal(err)
		}
	}
	headers := map[string]string{"X-Ref": "<${e2b.secrets.MINE}>${e2b.secrets.nested}", "X-Literal": "a-literal-key", "X-Flag": "on", "Accept": "application/json"}
	set := f.headerSet(t, "key1", headers)
	reply, used := f.send(t, request(t, "GET https://api.test/", "X-Ref: the guest's", "X-Guest: ${e2b.secrets.other}"), set)
	if h := f.server.got.Header; h.Get("X-Ref") != "<my-value>${e2b.secrets.mine}" || h.Get("X-Literal") != "a-literal-key" || h.Get("X-Guest") != "${e2b.secrets.other}" {
		t.Errorf("sent %v", h)
	}
	if strings.Contains(reply, "my-value") || strings.Contains(reply, "a-literal-key") || !strings.Contains(reply, "X-Flag: on") || !strings.Contains(reply, "application/json") {
		t.Errorf("the guest got back %q", reply)
	}
	if !slices.Equal(used, []string{set, "mine", "nested"}) {
		t.Errorf("the audit line would name %v", used)
	}

	get := request(t, "GET https://api.test/")
	f.refused(t, request(t, "GET https://other.test/"), fault.Forbidden, "not bound", set)
	f.refused(t, get, fault.NotFound, "does not exist", f.headerSet(t, "key2", headers))
	f.Put(t, "tenants", value, vault.Binding{Hosts: hosts})
	f.refused(t, get, fault.NotFound, "does not exist", f.headerSet(t, "key1", map[string]string{"X": "${e2b.secrets.tenants}"}))
	f.refused(t, get, fault.NotFound, "does not exist", "mine")
	if err := f.API.DeleteHeaderSet(t.Context(), owner.Tenant, set); err != nil {
		t.Fatal(err)
	}
	f.refused(t, get, fault.NotFound, "does not exist", set)
}

// A real S3 server checks S3's signatures in e2e. This covers what S3 does not need.
func (f *fixture) testSigV4(t *testing.T) {
	binding := vault.Binding{Hosts: hosts, Scheme: vault.SchemeSigV4, Username: "AKID", Region: "eu-west-1", Service: "sqs"}
	f.Put(t, "aws", value, binding)
	reply, _ := f.send(t, request(t, "POST https://api.test/q?X-Amz-Signature=old", "Authorization: old", "X-Amz-Security-Token: old", "Action=Send"), "aws")
	got, want := f.server.got, request(t, "POST https://api.test/q")
	at, _ := time.Parse("20060102T150405Z", got.Header.Get("X-Amz-Date"))
	keys := aws.Credentials{AccessKeyID: "AKID", SecretAccessKey: value}
	if err := v4.NewSigner().SignHTTP(t.Context(), keys, want, fmt.Sprintf("%x", sha256.Sum256([]byte("Action=Send"))), "sqs", "eu-west-1", at); err != nil {
		t.Fatal(err)
	}
	if got.Header.Get("Authorization") != want.Header.Get("Authorization") || got.ContentLength != 11 {
		t.Errorf("signed %v, want %v", got.Header, want.Header)
	}
	if !strings.Contains(reply, "Signature=****") || !strings.Contains(reply, "Action=Send") || strings.Contains(reply, ": old") {
		t.Errorf("the guest got back %q", reply)
	}

	f.refused(t, request(t, "PUT https://api.test/", strings.Repeat("x", 16<<20+1)), fault.TooLarge, "X-Amz-Content-Sha256", "aws")
	f.refused(t, request(t, "PUT https://api.test/", "X-Amz-Content-Sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "x"), fault.Unsupported, "payload signing", "aws")

	binding.Service = "s3"
	f.Put(t, "aws", value, binding)
	upload := request(t, "PUT https://api.test/bucket/key")
	upload.Body, _ = io.Pipe() // to read this would hang
	if _, err := f.broker.Inject(t.Context(), upload, secrets("aws")); err != nil {
		t.Error(err)
	}
}

func (f *fixture) testCheck(t *testing.T) {
	f.Put(t, "s", value, vault.Binding{Hosts: hosts})
	with := func(host, secret string) policy.Policy {
		return policy.Policy{Credentials: []policy.Credential{{Host: host, Secret: secret}}}
	}
	for _, host := range []string{"api.test", "API.test:8443", "*.test"} {
		if err := f.broker.Check(t.Context(), with(host, "s")); err != nil {
			t.Error(err)
		}
	}
	wantFault(t, f.broker.Check(t.Context(), with("other.test", "s")), fault.Forbidden, "only to api.test")
	wantFault(t, f.broker.Check(t.Context(), with("api.test", "missing")), fault.Invalid, "yurt secret put missing --host api.test")

	anonymous := credential.NewBrokers(f.Node(t)).Open(vault.SessionConfig{Tenant: vaulttest.Tenant, StateDir: t.TempDir()})
	wantFault(t, anonymous.Check(t.Context(), policy.Policy{Inspect: true}), fault.Invalid, "yurt_egress")
	if err := anonymous.Check(t.Context(), policy.Policy{Allow: hosts}); err != nil {
		t.Error(err)
	}
}

func (f *fixture) testCertificates(t *testing.T) {
	if err := vaulttest.Apply(f.Admin.PlanTenant(t.Context(), "other")); err != nil {
		t.Fatal(err)
	}
	node := f.Node(t)
	brokers := credential.NewBrokers(node)
	verify := func(broker *credential.Sandbox, tenant, host string) error {
		leaf, err := broker.Certificate(t.Context(), host)
		if err != nil {
			return err
		}
		opts := x509.VerifyOptions{DNSName: host, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
		root, _ := node.CA(t.Context(), tenant)
		opts.Roots.AppendCertsFromPEM(root)
		issuer, _ := x509.ParseCertificate(leaf.Certificate[1])
		if !issuer.MaxPathLenZero || time.Until(issuer.NotAfter) > 24*time.Hour {
			t.Errorf("the intermediate has path length %d and ends %v", issuer.MaxPathLen, issuer.NotAfter)
		}
		opts.Intermediates.AddCert(issuer)
		_, err = leaf.Leaf.Verify(opts)
		return err
	}
	ours, theirs := f.open(t, brokers, vaulttest.Tenant), f.open(t, brokers, "other")
	for _, host := range []string{"api.test", "192.0.2.7", strings.Repeat("long-label.", 10) + "test"} {
		if err := verify(ours, vaulttest.Tenant, host); err != nil {
			t.Errorf("%s: %v", host, err)
		}
	}
	if verify(theirs, "other", "api.test") != nil || verify(theirs, vaulttest.Tenant, "api.test") == nil {
		t.Error("another tenant's leaf must verify under its own CA alone")
	}

	f.Seal(t)
	defer f.Unseal(t)
	if err := verify(f.open(t, brokers, vaulttest.Tenant), vaulttest.Tenant, "new.test"); err != nil {
		t.Errorf("with Vault sealed: %v", err)
	}
	f.refused(t, request(t, "GET https://api.test/"), fault.Unavailable, "Vault is sealed", "s")
	wantFault(t, f.open(t, credential.NewBrokers(node), vaulttest.Tenant).Warm(t.Context()), fault.Unavailable, "Vault is sealed")
}
