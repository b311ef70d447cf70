package vault

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestValidate(t *testing.T) {
	hosts := []string{"a.test"}
	for text, b := range map[string]Binding{
		"at least one host":     {},
		`"*" is not a host`:     {Hosts: []string{"*"}},
		`"https://a.test" is`:   {Hosts: []string{"https://a.test"}},
		`"a.test,b.test" is`:    {Hosts: []string{"a.test,b.test"}},
		`"a.test:0" is`:         {Hosts: []string{"a.test:0"}},
		"not an HTTP method":    {Hosts: hosts, Methods: []string{"GET,POST"}},
		`"repos" is not a path`: {Hosts: hosts, Paths: []string{"repos"}},
		`"/a,/*" is not a path`: {Hosts: hosts, Paths: []string{"/a,/*"}},
		"at most 512 bytes":     {Hosts: hosts, Paths: []string{"/" + strings.Repeat("a", 512)}},
		"unknown scheme":        {Hosts: hosts, Scheme: "digest"},
		"needs a username":      {Hosts: hosts, Scheme: SchemeBasic},
		"needs a region":        {Hosts: hosts, Scheme: SchemeSigV4, Username: "id", Service: "s3"},
		"takes no header":       {Hosts: hosts, Header: "X-Key"},
		"not both":              {Hosts: hosts, Scheme: SchemePlaceholder, Header: "X-Key", Param: "key"},
		"cannot be injected":    {Hosts: hosts, Scheme: SchemeHeader, Header: "host"},
	} {
		if err := b.Validate(); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%+v: got %v, want %q", b, err, text)
		}
	}
}

func TestPermit(t *testing.T) {
	b := Binding{
		Hosts:   []string{"a.test", "*.b.test:443", "192.0.2.1", "*.2.2"},
		Methods: []string{"GET", "POST"},
		Paths:   []string{"/", "/repos/acme/*", "*/git-upload-pack"},
	}
	for request, want := range map[string]bool{
		"GET https://a.test":            true,
		"GET https://A.TEST.:8443/":     true,
		"GET https://x.y.b.test/":       true,
		"GET https://192.0.2.1/":        true,
		"GET https://192.0.2.2/":        false,
		"GET https://b.test/":           false,
		"GET https://xb.test/":          false,
		"GET https://x.b.test:8443/":    false,
		"GET https://x.a.test/":         false,
		"GET https://a.test.else.test/": false,

		"DELETE https://a.test/":                          false,
		"POST https://a.test/?a=1&%5Fmethod=delete":       false,
		"POST https://a.test/?.method=DELETE":             false,
		"POST https://a.test/?_method=get":                true,
		"POST https://a.test/ X_HTTP_Method_Override PUT": false,

		"GET https://a.test/repos/acme/a/b?c=../d":                    true,
		"GET https://a.test/repos/%61cme/a%2Fb":                       true,
		"POST https://a.test/r.git/git-upload-pack":                   true,
		"GET https://a.test/repos/acme-2/a":                           false,
		"GET https://a.test/repos%2Facme/a":                           false,
		"GET https://a.test/repos/acme/../other":                      false,
		"GET https://a.test/repos/acme/%2e%2E/other":                  false,
		"GET https://a.test/repos/acme/a%2F..%2F..%2Fother":           false,
		"GET https://a.test/repos/acme/%252e%252e/other":              false,
		"GET https://a.test/repos/acme/..;/other":                     false,
		"GET https://a.test/repos/acme/..%5Cother":                    false,
		"GET https://a.test/repos/acme/%c0%ae%c0%ae/other":            false,
		"POST https://a.test/r/git-receive-pack%3F/git-upload-pack":   false,
		"POST https://a.test/r/git-receive-pack%00/git-upload-pack":   false,
		"POST https://a.test/r/git-receive-pack?/git-upload-pack":     false,
		"GET https://a.test/repos/acme/a X-Original-URL /admin":       false,
		"POST https://a.test/repos/acme/a X-Amz-Copy-Source /private": false,
	} {
		words := strings.Fields(request)
		req := httptest.NewRequest(words[0], words[1], nil)
		if len(words) > 2 {
			req.Header.Set(words[2], words[3])
		}
		if err := b.check("s", req); (err == nil) != want {
			t.Errorf("%s: got %v", request, err)
		}
	}
}

func TestValuesDoNotPrint(t *testing.T) {
	c := Credential{Value: "hunter2", SessionToken: "hunter2"}
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v %s %q", c, c, c, c.Value, c.Value)
	_ = json.NewEncoder(&out).Encode(c)
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "value", c.Value, "credential", c)
	if strings.Contains(out.String(), "hunter2") || !strings.Contains(out.String(), redacted) {
		t.Fatal(out.String())
	}
}
