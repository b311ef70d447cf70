package catalog

import (
	"context"
	"errors"
	"regexp"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
)

const recordsPrefix = "yurt/sandboxes/"

var idForm = regexp.MustCompile(`^i[a-z0-9]{20}$`)

// Record is what is stored of a sandbox: where it is, and what its node has no use for.
// It holds no secret and no environment. The deadline and the egress policy are the node's to tell.
type Record struct {
	ID     string `json:"id"`
	Tenant string `json:"tenant"`
	KeyID  string `json:"key_id"` // the API key that created it

	Pool    string `json:"pool"` // empty for the sandbox of a plain job, whose Record is stored nowhere
	JobID   string `json:"job_id"`
	AllocID string `json:"alloc_id"`
	NodeID  string `json:"node_id"`

	Template  string    `json:"template"`
	StartedAt time.Time `json:"started_at"`

	Metadata map[string]string `json:"metadata,omitempty"`
	Ingress  Ingress           `json:"ingress,omitzero"`
	Egress   EgressRecord      `json:"egress,omitzero"`
	// Request is the name of its idempotency key's Variable.
	Request string `json:"request,omitempty"`
}

// Ingress says how a sandbox's ports are reached from outside.
type Ingress struct {
	// Private makes every port demand the traffic token.
	Private bool `json:"private,omitempty"`
	// Host replaces the Host header of requests. "${PORT}" in it stands for the port.
	Host string `json:"host,omitempty"`
	// TLSPorts are the ports on which the guest speaks HTTPS. Their certificates are not checked.
	TLSPorts []int `json:"tls_ports,omitempty"`
}

// EgressRecord goes with one egress policy of a sandbox.
type EgressRecord struct {
	// Digest identifies that policy.
	Digest string `json:"digest,omitempty"`
	Note   string `json:"note,omitempty"`
	// HeaderSets are in Vault, and are deleted with the record.
	HeaderSets []string `json:"header_sets,omitempty"`
}

// NewRecord starts the record of a sandbox on a node.
func NewRecord(s node.Sandbox, nodeID string) Record {
	return Record{
		ID: s.ID, Tenant: s.Tenant, Pool: s.Pool, JobID: s.JobID, AllocID: s.AllocID, NodeID: nodeID,
		Template: s.Template, StartedAt: s.StartedAt,
	}
}

// NotFound is the error for a sandbox that does not exist, has ended or is another tenant's.
func NotFound(id string) error {
	return fault.New(fault.SandboxNotFound, "there is no sandbox %.64q; it may have timed out or been destroyed", id)
}

// ValidID reports whether a node could have made id.
func ValidID(id string) bool { return idForm.MatchString(id) }

// Insert stores the record of a sandbox that was just claimed. It finishes even if ctx ends.
func (c *Catalog) Insert(ctx context.Context, r Record) error {
	ctx, cancel := detach(ctx)
	defer cancel()
	c.vouched.add(r)
	_, err := c.records.save(ctx, row[Record]{tenant: r.Tenant, name: r.ID, value: &r})
	return err
}

// Update changes a record by check-and-set, so change may be called more than once.
func (c *Catalog) Update(ctx context.Context, tenant, id string, change func(*Record)) error {
	for {
		r, err := c.storedRow(ctx, tenant, id)
		if err != nil {
			return err
		}
		changed := *r.value
		change(&changed)
		r.value = &changed
		if _, err := c.records.save(ctx, r); !errors.Is(err, errChanged) {
			return err
		}
	}
}

// Reload reads a record from Nomad, and not from memory.
func (c *Catalog) Reload(ctx context.Context, tenant, id string) (Record, error) {
	r, err := c.storedRow(ctx, tenant, id)
	if err != nil {
		return Record{}, err
	}
	return *r.value, nil
}

func (c *Catalog) storedRow(ctx context.Context, tenant, id string) (row[Record], error) {
	if !ValidID(id) {
		return row[Record]{}, NotFound(id)
	}
	r, err := c.records.read(ctx, tenant, id)
	if err == nil && r.index == 0 {
		err = NotFound(id)
	}
	return r, errors.Join(err, r.err)
}

// Abandon stops the job of a sandbox whose node Nomad has lost, so that the node ends it if it
// ever returns. It reports whether the node is lost.
func (c *Catalog) Abandon(ctx context.Context, tenant, id string) (bool, error) {
	r, err := c.Reload(ctx, tenant, id)
	if err != nil {
		return false, err
	}
	hosts, err := c.hosts.fresh(ctx)
	if h, known := hosts[r.NodeID]; err != nil || !known || h.up {
		return false, err
	}
	return true, c.purge(ctx, jobID{tenant, r.JobID})
}

// Describe asks the sandbox's node about it.
func (c *Catalog) Describe(ctx context.Context, r Record) (node.Sandbox, error) {
	n, err := c.Node(ctx, r.NodeID)
	if err != nil {
		return node.Sandbox{}, err
	}
	return n.Get(ctx, r.ID)
}
