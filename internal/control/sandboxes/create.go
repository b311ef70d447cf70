package sandboxes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// Create starts a sandbox. If it fails, or ctx ends first, it leaves nothing behind.
func (s *Service) Create(ctx context.Context, c auth.Caller, r CreateRequest) (Created, error) {
	r.Timeout = cmp.Or(r.Timeout, spec.DefaultTimeout)
	auditlog.NoteTarget(ctx, cmp.Or(r.Snapshot, r.Template, r.Pool))
	if err := cmp.Or(r.Check(), c.CheckSecrets(ctx, r.Egress.Request)); err != nil {
		return Created{}, err
	}
	if c.Restricted() && r.IdempotencyKey != "" { // a restricted key must not see or block another key's create
		r.IdempotencyKey = c.KeyID + "/" + r.IdempotencyKey
	}
	if (spec.Lifecycle{}).With(r.Lifecycle) != (spec.Lifecycle{}) {
		if _, err := s.Store.TenantRepository(c.Tenant); err != nil {
			return Created{}, err
		}
	}
	// A sandbox whose tokens cannot be derived would be of no use to its creator.
	if _, err := s.TokenKeys.Of(ctx, c.Tenant); err != nil {
		return Created{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, spec.MaxCreateTime)
	defer cancel()
	created, err := s.createOnce(ctx, c, r)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fault.Wrap(err, fault.Unavailable, "the sandbox was not ready in time")
	}
	return created, err
}

func (s *Service) createOnce(ctx context.Context, c auth.Caller, r CreateRequest) (Created, error) {
	if r.IdempotencyKey == "" {
		_, created, err := s.create(ctx, c, r, "")
		return created, err
	}
	body, err := r.fingerprinted()
	if err != nil {
		return Created{}, err
	}
	var created Created
	record, replayed, err := s.Idempotency.Once(ctx, c.Tenant, r.IdempotencyKey, body, func(name string) (record lifecycle.Record, err error) {
		record, created, err = s.create(ctx, c, r, name)
		return record, err
	})
	if err != nil {
		return Created{}, err
	}
	if !replayed {
		return created, nil
	}
	sandbox, err := s.Get(ctx, c, record.ID)
	return Created{Sandbox: sandbox, Replayed: true}, err
}

// create makes one sandbox. request is the name under which its idempotency key is held, if it has one.
func (s *Service) create(ctx context.Context, c auth.Caller, r CreateRequest, request string) (_ lifecycle.Record, _ Created, err error) {
	began := time.Now()
	grant := s.Quotas.NewGrant(c)
	defer grant.Release()
	order, err := s.order(ctx, c, r)
	if err == nil {
		order.Egress, err = s.storeHeaders(ctx, c, r.Egress)
	}
	if err != nil {
		return lifecycle.Record{}, Created{}, err
	}
	defer func() {
		if err != nil {
			s.deleteHeaders(ctx, c.Tenant, setsOf(order.Egress.Headers))
		}
	}()

	order.Grant = grant
	claimed, err := s.Claimer.Claim(ctx, order)
	if err != nil {
		return lifecycle.Record{}, Created{}, err
	}
	record := tracker.NewRecord(claimed.Sandbox, claimed.NodeID)
	record.KeyID, record.Metadata, record.Ingress, record.Request = c.KeyID, r.Metadata, r.Ingress, request
	record.Timeout, record.Egress = r.Timeout, EgressRecord(claimed.Egress, r.Egress.Note, c.KeyID)
	record.ColdReason = claimed.ColdReason
	if order.From != nil {
		record.Origin = order.From.Snapshot
	}
	// A caller that has left will never learn the id.
	if err := cmp.Or(s.Tracker.Insert(ctx, record), ctx.Err()); err != nil {
		s.Nodes.Discard(ctx, record.NodeID, record.ID)
		return lifecycle.Record{}, Created{}, err
	}
	auditlog.NoteCreated(ctx, record.ID)
	auth.NoteSecrets(ctx, claimed.Egress.Credentials)
	s.Log.Info("created a sandbox", "sandbox", record.ID, "tenant", c.Tenant, "key", c.KeyID,
		"job", record.JobID, "cold", claimed.ColdReason, "took", time.Since(began))
	return record, Created{Sandbox: describe(record, &claimed.Sandbox), ColdReason: claimed.ColdReason}, nil
}

// order turns a request into an order that lacks only its policy.
func (s *Service) order(ctx context.Context, c auth.Caller, r CreateRequest) (claim.Order, error) {
	asked := spec.Shape{Template: r.Template, VCPUs: r.VCPUs, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB}
	order := claim.Order{Tenant: c.Tenant, Shape: asked}
	if r.FromDisk && r.Snapshot == "" {
		return order, fault.Invalidf("only a snapshot can be booted from its disk; name one")
	}
	if r.Snapshot != "" {
		info, err := s.Snapshots.Info(ctx, c, r.Snapshot)
		if err != nil {
			return order, err
		}
		order = claim.OrderFrom(c.Tenant, info)
		order.From.Afresh = true
		if r.FromDisk {
			order.From.Disk, order.Platform, order.HostKernel = true, "", "" // any node can boot a disk
		}
		if has := order.Shape; asked.Or(has) != has {
			return order, fault.Invalidf("snapshot %s has template %q, %d CPUs, %d MiB of memory and %d MiB of disk, and so has a sandbox that starts from it; ask for no others",
				info.ID, has.Template, has.VCPUs, has.MemoryMiB, has.DiskMiB)
		}
	}
	order.Pool, order.Options = r.Pool, r.Options
	return order, nil
}

// CreateRequest asks for a sandbox. A zero field takes the pool's value, or the default.
type CreateRequest struct {
	// Template is a built-in one, NAME[:TAG] or a build's id. Where no pool has it, the default size is its build's.
	Template string
	Pool     string
	Metadata map[string]string
	spec.Options

	VCPUs     int
	MemoryMiB int
	DiskMiB   int

	Ingress spec.Ingress
	Egress  Egress

	// Snapshot is the id or name of a snapshot to start from, with its processes running. It fixes the template and the size.
	Snapshot string
	// FromDisk boots the snapshot's files afresh. It is left out when false, as in the fingerprints of requests that are stored.
	FromDisk bool `json:",omitempty"`

	// IdempotencyKey makes a repeat of this request return the same sandbox, for as long as it lives.
	IdempotencyKey string
}

// fingerprinted is the text whose HMAC is stored with an idempotency key, to tell a retry from another request.
// So it is a stored format. The fields that are named here keep their order, and all others follow, if they are set.
func (r CreateRequest) fingerprinted() ([]byte, error) {
	others := r
	others.Timeout, others.Env, others.Lifecycle = 0, nil, spec.LifecycleRequest{}
	return json.Marshal(struct {
		Template, Pool            string
		Timeout                   time.Duration
		Metadata, Env             map[string]string
		VCPUs, MemoryMiB, DiskMiB int
		Ingress                   spec.Ingress
		Egress                    Egress
		Lifecycle                 spec.LifecycleRequest
		CreateRequest
	}{r.Template, r.Pool, r.Timeout, r.Metadata, r.Env, r.VCPUs, r.MemoryMiB, r.DiskMiB, r.Ingress, r.Egress, r.Lifecycle, others})
}

type Created struct {
	Sandbox
	// ColdReason says why the create had to wait. It is empty if a warm slot was ready.
	ColdReason string
	// Replayed says that an earlier request with the same idempotency key made the sandbox.
	Replayed bool
	// DroppedHeaders are the hosts whose header rules a fork did not inherit. See Fork.
	DroppedHeaders []string
}

// Check refuses a request that is malformed or out of bounds. It looks at no pool, limit or right.
func (r CreateRequest) Check() error {
	if len(r.IdempotencyKey) > spec.MaxIdempotencyKeyBytes {
		return fault.Invalidf("an idempotency key has at most %d bytes", spec.MaxIdempotencyKeyBytes)
	}
	return cmp.Or(
		spec.CheckTimeout(r.Timeout),
		spec.CheckSize("the number of CPUs", r.VCPUs, 1, spec.MaxVCPUs),
		spec.CheckSize("the memory in MiB", r.MemoryMiB, spec.MinMemoryMiB, spec.MaxMemoryMiB),
		spec.CheckSize("the disk in MiB", r.DiskMiB, spec.MinDiskMiB, spec.MaxDiskMiB),
		checkMetadata(r.Metadata),
		checkEnv(r.Env),
		checkIngress(r.Ingress),
		r.Egress.check(),
		spec.Lifecycle{}.With(r.Lifecycle).Validate(),
	)
}

func checkMetadata(metadata map[string]string) error {
	for key, value := range metadata {
		if key == "" || !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fault.Invalidf("metadata must be UTF-8 text with no empty key")
		}
	}
	if size := storedSize(metadata); size > spec.MaxMetadataBytes {
		return fault.Invalidf("the metadata takes %d bytes as JSON, and may take %d", size, spec.MaxMetadataBytes)
	}
	return nil
}

// checkEnv never shows a value, which may be a secret. Nor does it show a bad name, which may be NAME=VALUE.
func checkEnv(env map[string]string) error {
	total := 0
	for name, value := range env {
		switch total += len(name) + len(value); {
		case name == "" || len(name) > 255 || strings.ContainsAny(name, "=\x00"):
			return fault.Invalidf("the name of an environment variable has 1 to 255 bytes, and no '=' or NUL")
		case strings.ContainsRune(value, 0):
			return fault.Invalidf("the environment variable %q has a NUL in its value", name)
		case len(value) > spec.MaxEnvValueBytes:
			return fault.Invalidf("the environment variable %q is longer than %d bytes; write it to a file instead", name, spec.MaxEnvValueBytes)
		}
	}
	if total > spec.MaxEnvBytes {
		return fault.Invalidf("the environment takes %d bytes, and may take %d", total, spec.MaxEnvBytes)
	}
	return nil
}

func checkIngress(in spec.Ingress) error {
	if len(in.Host) > spec.MaxHostBytes || !httpguts.ValidHostHeader(strings.ReplaceAll(in.Host, "${PORT}", "1")) {
		return fault.Invalidf("%.64q cannot be the Host of a request", in.Host)
	}
	if len(in.TLSPorts) > spec.MaxTLSPorts {
		return fault.Invalidf("at most %d ports can be marked as HTTPS", spec.MaxTLSPorts)
	}
	for _, port := range in.TLSPorts {
		if err := spec.CheckPort(port); err != nil {
			return err
		}
		if port == guest.EnvdPort {
			return fault.Invalidf("port %d belongs to yurt's agent, which does not speak HTTPS", port)
		}
	}
	return nil
}

func (e Egress) check() error {
	switch {
	case len(e.Headers) > 0: // They would name header sets of the caller's choice.
		return fault.Invalidf("a policy cannot name stored header sets")
	case len(e.HeaderSets) > spec.MaxHeaderSets:
		return fault.Invalidf("at most %d hosts can have header rules", spec.MaxHeaderSets)
	case storedSize(e.Note) > spec.MaxNoteBytes:
		return fault.Invalidf("the network settings may take %d bytes", spec.MaxNoteBytes)
	}
	return e.Validate()
}

func storedSize[T string | map[string]string | policy.Policy](value T) int {
	text, _ := json.Marshal(value) // these always encode
	return len(text)
}
