package vault

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/linkcert"
)

// LinkTTL is how long a certificate for the link between the API and the nodes is valid.
const LinkTTL = 30 * 24 * time.Hour

// LinkRole is an end of that link. Neither end's certificate can stand in for the other's.
type LinkRole string

// The two ends.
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

// IssueLink makes a new key and certificate for one end of the link.
func (a *Admin) IssueLink(ctx context.Context, role LinkRole) (linkcert.PEM, error) {
	return a.issueLink(ctx, a.client.Logical(), role)
}

// IssueLink makes a new key and certificate for the API's end of the link.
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
