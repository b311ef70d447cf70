package vault

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

const (
	// nodeTimeout bounds what a guest's request waits for Vault.
	nodeTimeout = 15 * time.Second
	// A known CA is looked up again this often, and a slow answer is not waited for.
	caMaxAge, caRefreshTimeout = time.Minute, time.Second
)

// Node is a node's way to Vault. It has no token of its own: all but a CA's certificate is read
// through a sandbox's Session. The sessions share its connections.
type Node struct {
	client *api.Client
	layout

	mu  sync.Mutex
	cas map[string]knownCA

	tenantVaults sync.Map // Config to *api.Client, for the tenants that hold their own key
}

type knownCA struct {
	pem     []byte
	checked time.Time
}

// NewNode makes no call to Vault.
func NewNode(cfg Config) (*Node, error) {
	client, layout, err := cfg.connect()
	if err != nil {
		return nil, err
	}
	return &Node{client: client, layout: layout, cas: map[string]knownCA{}}, nil
}

// CA returns the certificate of a tenant's interception CA in PEM, or a NotFound fault if the
// tenant has none. Once known, it is returned also while Vault is away.
func (n *Node) CA(ctx context.Context, tenant string) ([]byte, error) {
	noCA := fault.New(fault.NotFound, "the namespace %q has no interception CA in Vault: set it up as a tenant", tenant)
	if checkTenant(tenant) != nil {
		return nil, noCA
	}
	n.mu.Lock()
	ca, known := n.cas[tenant]
	n.mu.Unlock()
	if known && time.Since(ca.checked) < caMaxAge {
		return ca.pem, nil
	}

	timeout := nodeTimeout
	if known {
		timeout = caRefreshTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := n.client.Logical().ReadWithContext(ctx, caMount(tenant)+"/cert/ca")
	var root struct{ Certificate string }
	switch {
	case err == nil && decode(reply, &root) == nil && root.Certificate != "":
		ca.pem = []byte(root.Certificate + "\n")
	case known:
	case err == nil || hasStatus(err, http.StatusForbidden): // how Vault hides a missing mount
		return nil, noCA
	default:
		return nil, failure(err, "get the interception CA")
	}
	ca.checked = time.Now()
	n.mu.Lock()
	n.cas[tenant] = ca
	n.mu.Unlock()
	return ca.pem, nil
}
