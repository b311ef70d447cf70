package vault

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/node"
)

// LinkTTL is how long a certificate for the link between the API and the nodes is valid.
const LinkTTL = 30 * 24 * time.Hour

// LinkRole is an end of that link. Neither end's certificate can stand in for the other's.
type LinkRole string

// The two ends.
const (
	LinkNode LinkRole = "node" // a server, named node.ServerName
	LinkAPI  LinkRole = "api"  // a client, named node.APIName
)

var linkNames = map[LinkRole]string{LinkNode: node.ServerName, LinkAPI: node.APIName}

// LinkCertificate is what one end of the link needs, in PEM.
type LinkCertificate struct {
	CA, Certificate, Key []byte
}

func (a *Admin) setupLink(ctx context.Context) error {
	if err := a.setupCA(ctx, linkMount, "yurt link CA", "", 0); err != nil {
		return err
	}
	for role, name := range linkNames {
		err := a.write(ctx, linkMount+"/roles/"+string(role), object{
			"allowed_domains":    []string{name},
			"allow_bare_domains": true,
			"allow_localhost":    false,
			"allow_ip_sans":      false,
			"server_flag":        role == LinkNode,
			"client_flag":        role == LinkAPI,
			"key_type":           "ec",
			"key_bits":           256,
			"key_usage":          []string{"DigitalSignature"},
			"ttl":                LinkTTL.String(),
			"max_ttl":            LinkTTL.String(),
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// IssueLink makes a new key and certificate for one end of the link.
func (a *Admin) IssueLink(ctx context.Context, role LinkRole) (LinkCertificate, error) {
	return issueLink(ctx, a.client.Logical(), role)
}

// IssueLink makes a new key and certificate for the API's end of the link.
func (a *API) IssueLink(ctx context.Context) (LinkCertificate, error) {
	return issueLink(ctx, a.vault, LinkAPI)
}

func issueLink(ctx context.Context, vault *api.Logical, role LinkRole) (LinkCertificate, error) {
	var issued struct {
		CA          string `json:"issuing_ca"`
		Certificate string `json:"certificate"`
		Key         string `json:"private_key"`
	}
	reply, err := vault.WriteWithContext(ctx, linkMount+"/issue/"+string(role), object{"common_name": linkNames[role]})
	if err == nil {
		err = decode(reply, &issued)
	}
	if err != nil {
		return LinkCertificate{}, fmt.Errorf("issue the %s certificate: %w", role, err)
	}
	return LinkCertificate{[]byte(issued.CA + "\n"), []byte(issued.Certificate + "\n"), []byte(issued.Key + "\n")}, nil
}
