package vault

import (
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"
	"github.com/ryanuber/go-glob"
)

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
