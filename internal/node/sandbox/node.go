package sandbox

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/node/holds"
	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/node/keys"
	"github.com/yurt-sandbox/yurt/internal/node/lease"
	"github.com/yurt-sandbox/yurt/internal/node/space"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

type Config struct {
	DataDir   string
	Host      host.Host
	VMM       *vmm.Releases
	VMMName   string
	Templates host.Templates
	Store     *snapshot.Store
	// CA returns a tenant's interception CA. It is nil on a node that has no Vault, and so is Key.
	CA func(ctx context.Context, tenant string) ([]byte, error)
	// Key gives an allocation's access to its tenant's key.
	Key func(tenant, jwtFile string) keys.Key
	// Nomad gives the means to renew the lease of a sandbox whose Spec has RecoverAfter.
	Nomad func(Spec) lease.Reader
	// LocateBuild says what NAME[:TAG] or a build's id stands for, and ResolveName which snapshot
	// Spec.FromSnapshot names. Their answers do not come from the store, which others may be able to write to.
	LocateBuild func(ctx context.Context, spec Spec, reference string) (snapshot.Located, error)
	ResolveName func(ctx context.Context, spec Spec) (id string, _ error)
	DiskRate    vmm.DiskRate
	// CacheBytes limits the node's copies of snapshots.
	CacheBytes int64
	// TenantQuota limits each tenant's disks and booted snapshots, in bytes. 0 is a share of DataDir's file system.
	TenantQuota int64
	Log         *slog.Logger
}

type Shared struct {
	Config
	Cache   *snapshot.Cache
	Disks   *disks.Cache
	Space   *space.Guard
	Tenants *keys.Tenants
	Holds   *holds.Releaser
	// FreeUID returns a user for a VMM, which no sandbox has.
	FreeUID func() int

	fences   lease.Fences
	claiming atomic.Int32 // claims that are waking a slot's VM, or starting one from a snapshot
}

// TemplateUID runs the VMs that templates are made in. Each sandbox's VMM runs as a user of its own above that,
// in a range that no account or user namespace is given by default.
const TemplateUID = 1_900_000_000

// Root is the directory that has one for each of a node's sandboxes.
func Root(dataDir string) string { return filepath.Join(dataDir, "sandboxes") }

// AuditDir has the sandboxes' egress logs, which outlive them.
func (c Config) AuditDir() string { return filepath.Join(c.DataDir, "egress") }

// AuditPath escapes both names, so that no pair of them can spell another's path.
func (c Config) AuditPath(tenant, id string) string {
	return filepath.Join(c.AuditDir(), url.QueryEscape(tenant)+"@"+url.QueryEscape(id)+".jsonl")
}

// newID has the shape of E2B's ids, which their SDKs put into host names.
func newID() string { return "i" + strings.ToLower(rand.Text()[:20]) }
