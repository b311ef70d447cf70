package vault

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"
	"github.com/ryanuber/go-glob"

	"github.com/yurt-sandbox/yurt/internal/linkcert"
)

// LinkTTL is how long a certificate for the link between the API and the nodes is valid.
const LinkTTL = 30 * 24 * time.Hour

// LinkRole is an end of that link. Neither end's certificate can stand in for the other's.
type LinkRole string

const (
	LinkNode LinkRole = "node" // a server, named linkcert.NodeName
	LinkAPI  LinkRole = "api"  // a client, named linkcert.APIName
)

var linkNames = map[LinkRole]string{LinkNode: linkcert.NodeName, LinkAPI: linkcert.APIName}

// linkRole is the PKI role of one end. On an operator's own mount, its name says whose it is.
func (l layout) linkRole(end LinkRole) string {
	if l.pkiMount == linkMount {
		return string(end)
	}
	return "yurt-" + string(end)
}

func (l layout) linkIssuer(end LinkRole) string { return l.pkiMount + "/issue/" + l.linkRole(end) }

func (a *Admin) IssueLink(ctx context.Context, role LinkRole) (linkcert.PEM, error) {
	return a.issueLink(ctx, a.client.Logical(), role)
}

func (a *API) IssueLink(ctx context.Context) (linkcert.PEM, error) {
	return a.issueLink(ctx, a.vault, LinkAPI)
}

func (l layout) issueLink(ctx context.Context, vault *api.Logical, role LinkRole) (linkcert.PEM, error) {
	var issued struct {
		Certificate string `json:"certificate"`
		Key         string `json:"private_key"`
	}
	reply, err := vault.WriteWithContext(ctx, l.linkIssuer(role), object{"common_name": linkNames[role]})
	if err == nil {
		err = decode(reply, &issued)
	}
	if err != nil {
		return linkcert.PEM{}, fmt.Errorf("issue the %s certificate: %w", role, err)
	}
	cas, err := l.linkCAs(ctx, vault)
	if err != nil {
		return linkcert.PEM{}, fmt.Errorf("read the link's CAs: %w", err)
	}
	return linkcert.PEM{CA: cas, Certificate: []byte(issued.Certificate + "\n"), Key: []byte(issued.Key + "\n")}, nil
}

// linkCAs returns every CA that the mount can sign with, so that both ends know the next one before
// it is used. A parent that is there only to complete a chain is left out. Vault asks no rights for this.
func (l layout) linkCAs(ctx context.Context, vault *api.Logical) (bundle []byte, err error) {
	var issuers struct {
		Keys []string
		Info map[string]struct {
			KeyID string `json:"key_id"`
		} `json:"key_info"`
	}
	reply, err := vault.ListWithContext(ctx, l.pkiMount+"/issuers")
	if err != nil {
		return nil, err
	}
	if err := decode(reply, &issuers); err != nil {
		return nil, err
	}
	for _, id := range issuers.Keys {
		if issuers.Info[id].KeyID == "" {
			continue
		}
		var issuer struct{ Certificate string }
		if reply, err = vault.ReadWithContext(ctx, l.pkiMount+"/issuer/"+id+"/json"); err != nil {
			return nil, err
		}
		if err := decode(reply, &issuer); err != nil {
			return nil, err
		}
		bundle = append(bundle, strings.TrimSpace(issuer.Certificate)+"\n"...)
	}
	if bundle == nil {
		return nil, fmt.Errorf("%s/ lists no issuer with a key", l.pkiMount)
	}
	return bundle, nil
}

// link plans the CA of the link between API and nodes, and a role for each end.
func (p *planner) link(ttl time.Duration) {
	first := len(p.steps)
	p.ca(p.pkiMount, "yurt link CA", "", 0)
	suggest(&p.steps[first], p.mounts, "pki", "", "--vault-pki-mount")
	if have := p.mounts[p.pkiMount+"/"]; have != nil && have.Description != madeByYurt && p.pkiMount != linkMount {
		p.checkSharedPKI()
	}
	for _, end := range []LinkRole{LinkAPI, LinkNode} {
		p.settings("role", p.pkiMount+"/roles/"+p.linkRole(end), object{
			"allowed_domains":    []string{linkNames[end]},
			"allow_bare_domains": true,
			"allow_subdomains":   false,
			"allow_any_name":     false,
			"allow_localhost":    false,
			"allow_ip_sans":      false,
			"server_flag":        end == LinkNode,
			"client_flag":        end == LinkAPI,
			"key_type":           "ec",
			"key_bits":           256,
			"key_usage":          []string{"DigitalSignature"},
			"no_store":           true, // every node takes one each hour
			"ttl":                seconds(ttl),
			"max_ttl":            seconds(ttl),
		})
	}
}

// checkSharedPKI refuses an operator's mount on which another role could issue the link's names,
// since the API's certificate commands every node.
func (p *planner) checkSharedPKI() {
	if !p.hasIssuer(p.pkiMount) {
		p.refuse("the PKI engine %s/ in Vault has no CA: give it one, or name a mount that does not exist, and yurt will make it", p.pkiMount)
	}
	for _, name := range p.list(p.pkiMount + "/roles") {
		if name == p.linkRole(LinkAPI) || name == p.linkRole(LinkNode) {
			continue
		}
		var role pkiRole
		data := p.read(p.pkiMount + "/roles/" + name)
		p.try("read the PKI role "+name, func() error { return decode(&api.Secret{Data: data}, &role) })
		for _, end := range []LinkRole{LinkAPI, LinkNode} {
			if role.issues(linkNames[end]) {
				p.refuse("the role %s of %s/ in Vault can issue a certificate for %s, with which its users could pass for yurt: narrow it, or let yurt make a CA of its own",
					name, p.pkiMount, linkNames[end])
			}
		}
	}
}

type pkiRole struct {
	AnyName    bool     `json:"allow_any_name"`
	Domains    []string `json:"allowed_domains"`
	Subdomains bool     `json:"allow_subdomains"`
	Globs      bool     `json:"allow_glob_domains"`
}

// issues errs towards yes. A wildcard certificate for the name's parent would pass too.
func (r pkiRole) issues(name string) bool {
	_, parent, _ := strings.Cut(name, ".")
	return r.AnyName || slices.ContainsFunc(r.Domains, func(domain string) bool {
		domain = strings.ToLower(domain)
		return domain == name || domain == "*."+parent ||
			(r.Subdomains && strings.HasSuffix(name, "."+domain)) || (r.Globs && glob.Glob(domain, name))
	})
}
