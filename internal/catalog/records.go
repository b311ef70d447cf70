package catalog

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

const recordsPrefix = fence.RecordsPrefix

// Record is what is stored of a sandbox: where it is, what its node has no use for, and what describes it
// while it is paused. It holds no secret and no environment. While it runs, its node has the last word.
type Record struct {
	ID     string `json:"id"`
	Tenant string `json:"tenant"`
	KeyID  string `json:"key_id"` // the API key that created it
	// ResumedBy is the key in whose name traffic wakes it, if that is another.
	ResumedBy string `json:"resumed_by,omitempty"`

	// State may still say Running of a sandbox that its node has paused or ended. Ask finds out.
	State State `json:"state,omitempty"`
	// Generation is that of the VM that runs, or ran last. Issued is the highest that any claim was given.
	Generation int `json:"generation,omitempty"`
	Issued     int `json:"issued,omitempty"`
	// Pause is where a paused sandbox stands.
	Pause snapshot.Paused `json:"pause,omitzero"`
	Start Start           `json:"start,omitzero"`
	// Move is a change of node that is under way, and Moved the last one that is over.
	Move  Move  `json:"move,omitzero"`
	Moved Moved `json:"moved,omitzero"`
	Doubt Doubt `json:"doubt,omitzero"`
	// These three are for a recovery. ResumedAt is the snapshot that this generation started from.
	RecoverAfter time.Duration `json:"recover_after,omitempty"`
	Deadline     time.Time     `json:"deadline,omitzero"`
	ResumedAt    string        `json:"resumed_at,omitempty"`
	// DataKey is in the store that its node writes to.
	DataKey string `json:"data_key,omitempty"`

	Pool    string `json:"pool"` // empty for the sandbox of a plain job, whose Record is stored nowhere
	JobID   string `json:"job_id"`
	AllocID string `json:"alloc_id"`
	NodeID  string `json:"node_id"`

	// Building is the build for whose steps it runs. Such a sandbox is in no list.
	Building string `json:"building,omitempty"`

	Template  string    `json:"template"`
	Build     string    `json:"build,omitempty"`
	StartedAt time.Time `json:"started_at"`
	VCPUs     int       `json:"vcpus,omitempty"`
	MemoryMiB int       `json:"memory_mib,omitempty"`
	DiskMiB   int       `json:"disk_mib,omitempty"`
	VMM       string    `json:"vmm,omitempty"`

	// Timeout is what its creator asked for, and what a resume gives it by default.
	Timeout   time.Duration  `json:"timeout,omitempty"`
	Lifecycle node.Lifecycle `json:"lifecycle,omitzero"`
	// Retention is its pool's, as of its create. Nil is the default.
	Retention *time.Duration `json:"retention,omitempty"`
	// Reboots are the times at which its guest has lately rebooted.
	Reboots []time.Time `json:"reboots,omitempty"`
	// Origin is the snapshot that it was forked or created from.
	Origin string `json:"origin,omitempty"`
	// Rewinds are the latest, oldest first.
	Rewinds []Rewind `json:"rewinds,omitempty"`

	Metadata map[string]string `json:"metadata,omitempty"`
	Ingress  Ingress           `json:"ingress,omitzero"`
	Egress   EgressRecord      `json:"egress,omitzero"`
	// Request is the name of its idempotency key's Variable.
	Request string `json:"request,omitempty"`

	// ColdReason says why its last start found no warm slot.
	ColdReason string  `json:"cold_reason,omitempty"`
	Ending     Ending  `json:"ending,omitzero"`
	Account    Account `json:"account,omitzero"`
}

// State is what a record knows of its sandbox's life.
type State string

// The states of a record.
const (
	Running State = ""
	Paused  State = "paused"
	// Ended is final. The keeper removes such a record, and what belongs to it.
	Ended State = "ended"
)

// Rewind is a jump in a sandbox's history, by the clock that dates its snapshots.
type Rewind struct {
	At time.Time `json:"at"`
	To time.Time `json:"to"`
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
	// Policy is nil if it is too long to keep.
	Policy *policy.Policy `json:"policy,omitempty"`
	// HeaderSets are in Vault. Forks share them, and each goes with the last record that names it.
	HeaderSets []string `json:"header_sets,omitempty"`
	// KeyID is the API key that made them, to whose secrets they may refer.
	KeyID string `json:"key_id,omitempty"`
}

// NewRecord starts the record of a sandbox on a node.
func NewRecord(s node.Sandbox, nodeID string) Record {
	return Record{
		ID: s.ID, Tenant: s.Tenant, Pool: s.Pool, JobID: s.JobID, AllocID: s.AllocID, NodeID: nodeID,
		Template: shortReference(s.Template), Build: s.Build, StartedAt: s.StartedAt, Lifecycle: s.Lifecycle,
		VCPUs: s.VCPUs, MemoryMiB: s.MemoryMB, DiskMiB: s.DiskMB, VMM: s.VMM,
		DataKey: s.DataKey, RecoverAfter: s.RecoverAfter, Deadline: s.Deadline.UTC(),
	}
}

// NotFound is the error for a sandbox that does not exist, has ended or is another tenant's.
func NotFound(id string) error {
	return fault.New(fault.SandboxNotFound, "there is no sandbox %.64q; it may have timed out or been destroyed", id)
}

// ValidID reports whether a node could have made id.
func ValidID(id string) bool { return snapshot.ValidSandbox(id) }

// Insert stores the record of a sandbox that was just claimed. It finishes even if ctx ends.
func (c *Catalog) Insert(ctx context.Context, r Record) (err error) {
	ctx, end := telemetry.Phase(ctx, "record")
	defer end(&err)
	ctx, cancel := detach(ctx)
	defer cancel()
	c.vouched.add(r)
	if p := c.jobs.cached().pools[jobID{r.Tenant, r.Pool}]; p != nil {
		r.Retention = p.retention
	}
	_, err = c.records.save(ctx, row[Record]{tenant: r.Tenant, name: r.ID, value: &r})
	return err
}

// Update changes a record by check-and-set, so change may be called more than once.
func (c *Catalog) Update(ctx context.Context, tenant, id string, change func(*Record)) error {
	_, err := c.amend(ctx, tenant, id, func(r *Record) error {
		change(r)
		return nil
	})
	return err
}

// amend is Update with a change that may refuse. It returns the record as it stands, refused or not.
func (c *Catalog) amend(ctx context.Context, tenant, id string, change func(*Record) error) (Record, error) {
	ctx, end := telemetry.Phase(ctx, "record")
	defer end(nil) // a refused change is no failure
	for {
		r, err := c.storedRow(ctx, tenant, id)
		if err != nil {
			return Record{}, err
		}
		changed := *r.value
		if err := change(&changed); err != nil {
			return *r.value, err
		}
		r.value = &changed
		if _, err := c.records.save(ctx, r); !errors.Is(err, errChanged) {
			return changed, err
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
	switch {
	case err != nil || r.err != nil:
	case r.index == 0:
		err = NotFound(id)
	case r.value.State == Ended:
		err = r.value.ErrEnded()
	}
	return r, errors.Join(err, r.err)
}

// UnusedHeaderSets returns those of ids that no living sandbox's record names.
func (c *Catalog) UnusedHeaderSets(ctx context.Context, tenant string, ids []string) ([]string, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	if _, err := c.recordSyncs.get(ctx); err != nil {
		return nil, err
	}
	unused := slices.Clone(ids)
	for _, r := range c.records.all() {
		if r.tenant == tenant && r.value.State != Ended {
			unused = slices.DeleteFunc(unused, func(id string) bool { return slices.Contains(r.value.Egress.HeaderSets, id) })
		}
	}
	return unused, nil
}
