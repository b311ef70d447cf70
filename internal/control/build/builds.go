// Package build makes templates from recipes, and keeps their tags and uploads.
// A build runs on the replica that was asked to start it. Its steps run in a sandbox, like any other code of a tenant's.
package build

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/chores"
	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/control/templates"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/control/traffic"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
	"github.com/yurt-sandbox/yurt/vault"
)

// Service runs this replica's builds, and manages templates for callers. It is safe for concurrent use.
type Service struct {
	// OperatorTenant is the one whose keys may change shared templates.
	OperatorTenant string

	Nomad     *nomad.Client
	Records   *records.Mirror
	Tracker   *tracker.Tracker
	Nodes     *cluster.Nodes
	Pools     *pool.Pools
	Templates *templates.Resolver
	Claimer   *claim.Claimer
	Quotas    *quota.Quotas
	Sandboxes *sandboxes.Service
	Traffic   *traffic.Router
	Safes     *snapshots.Safes
	Keys      *auth.Keys
	TokenKeys *auth.TokenKeys
	Chores    *chores.Chores
	Index     *tagindex.Index
	Store     *snapshot.Store
	Vault     *vault.API
	Log       *slog.Logger

	// Builds outlive the requests that start them.
	building     context.Context
	stopBuilding context.CancelCauseFunc
	builds       sync.WaitGroup
}

// New completes a Service whose exported fields are set.
func New(s *Service) *Service {
	s.building, s.stopBuilding = context.WithCancelCause(context.Background())
	return s
}

// Close fails the builds that this replica runs.
func (s *Service) Close() {
	s.stopBuilding(errReplicaEnds)
	s.builds.Wait()
}

const (
	maxBuildTags = 20
	// MaxLogPage is the most entries that one call of BuildLog returns.
	MaxLogPage = 1000
)

// Build is one version of a template, or an attempt at one.
type Build struct {
	snapshot.Record
	Shared bool
	// Report is zero in lists, and for a shared build that is not the caller's own.
	Report
}

// Report is the part of a build's story that is stored sealed.
type Report struct {
	Recipe *recipe.Recipe `json:"recipe,omitempty"`
	// Settings are those of a ready build.
	Settings guest.Settings `json:"settings,omitzero"`
	// Image is the digest of the image that it began with.
	Image string `json:"image,omitempty"`
	// Failure is set if the status is snapshot.Failed.
	Failure *Failure `json:"failure,omitempty"`
}

type Phase string

// The phases, in order. The last one stores the build, and runs its start command and its readiness check.
const (
	PhaseBase     Phase = "base"
	PhaseStep     Phase = "step"
	PhaseFinalize Phase = "finalize"
)

type Failure struct {
	// Phase is empty if that is unknown.
	Phase Phase `json:"phase,omitempty"`
	// Step is its number, from 1.
	Step int        `json:"step,omitempty"`
	Code fault.Code `json:"code"`
	// Message names the step too.
	Message string `json:"message"`
	// Output is the last lines that the step printed.
	Output []string `json:"output,omitempty"`
}

// Request asks for a build's id.
type Request struct {
	// Template is NAME[:TAG]. With no tag there or in Tags, the build gets "latest".
	Template string
	Tags     []string
	// Shared makes it every tenant's. Only the operator's tenant may.
	Shared bool
	// Size serves where the recipe gives none.
	Size recipe.Size
}

// RegistryLogin is a password that came with a request. It goes to Vault for the pull, and nowhere else.
type RegistryLogin struct {
	User     string
	Password vault.Value
}

func checkBuildSize(size recipe.Size) error {
	return sandboxes.CreateRequest{Options: spec.Options{Timeout: spec.DefaultTimeout}, VCPUs: size.VCPUs, MemoryMiB: size.MemoryMiB, DiskMiB: size.DiskMiB}.Check()
}

// NewBuild gives out a build's id. The build waits for StartBuild.
func (s *Service) NewBuild(ctx context.Context, c auth.Caller, r Request) (Build, error) {
	auditlog.NoteTarget(ctx, r.Template)
	repo, err := s.repoToChange(c, r.Shared)
	if err == nil {
		err = s.Quotas.CheckStoreRoom(ctx, c)
	}
	if err != nil {
		return Build{}, err
	}
	name, tag, err := snapshot.ParseReference(r.Template)
	if err != nil {
		return Build{}, err
	}
	tags := slices.Clone(r.Tags)
	if tag != "" || len(tags) == 0 {
		tags = append(tags, cmp.Or(tag, snapshot.DefaultTag))
	}
	if tags, err = checkTags(tags); err != nil {
		return Build{}, err
	}
	builtIn, err := s.Templates.BuiltIn(ctx)
	if slices.Contains(builtIn, name) && name != spec.DockerTemplate {
		err = fault.New(fault.Conflict, "%s is a built-in template; choose another name", name)
	}
	if err = cmp.Or(checkBuildSize(r.Size), err); err != nil {
		return Build{}, err
	}
	record := snapshot.Record{
		ID: snapshot.NewBuildID(), Template: name, Tags: tags, Status: snapshot.Waiting, Tenant: c.Tenant, KeyID: c.KeyID,
		VCPUs: r.Size.VCPUs, MemoryMiB: r.Size.MemoryMiB, DiskMiB: r.Size.DiskMiB, Created: time.Now().UTC(),
	}
	auditlog.NoteCreated(ctx, record.ID)
	if err := s.Index.Of(c.Tenant, r.Shared).AddBuild(ctx, record); err != nil {
		return Build{}, err
	}
	return Build{Record: record, Shared: r.Shared}, repo.Builds.PutRecord(ctx, record)
}

func checkTags(tags []string) ([]string, error) {
	for _, tag := range tags {
		if err := snapshot.CheckTag(tag); err != nil {
			return nil, err
		}
	}
	if len(tags) == 0 || len(tags) > maxBuildTags {
		return nil, fault.Invalidf("give from 1 to %d tags", maxBuildTags)
	}
	return slices.Compact(slices.Sorted(slices.Values(tags))), nil
}

// findBuild returns one of the caller's builds or a ready shared one, and its repository.
func (s *Service) findBuild(ctx context.Context, c auth.Caller, id string) (Build, *snapshot.Repository, error) {
	for _, shared := range []bool{false, true} {
		repo, err := s.repo(c, shared)
		if err != nil {
			return Build{}, nil, err
		}
		record, found, err := repo.Builds.Record(ctx, id)
		if err != nil || found && (record.Tenant == c.Tenant || record.Status == snapshot.Ready) {
			return buildOf(c, record, shared), repo, err
		}
	}
	return Build{}, nil, fault.New(fault.TemplateNotFound, "there is no build %.100q; it may have been removed, or have expired", id)
}

func buildOf(c auth.Caller, r snapshot.Record, shared bool) Build {
	if r.Abandoned(time.Now()) {
		r.Status = snapshot.Failed
	}
	if r.Login = ""; r.Tenant != c.Tenant {
		r.Tenant, r.KeyID = "", ""
	}
	return Build{Record: r, Shared: shared}
}

func (s *Service) GetBuild(ctx context.Context, c auth.Caller, id string) (Build, error) {
	b, repo, err := s.findBuild(ctx, c, id)
	if err != nil || b.Tenant != c.Tenant {
		return b, err
	}
	safe, err := s.Safes.On(ctx, c, repo)
	if err == nil {
		err = b.readReport(ctx, safe)
	}
	return b, err
}

func (b *Build) readReport(ctx context.Context, safe *snapshot.Safe) error {
	err := safe.Report(ctx, b.ID, &b.Report)
	switch {
	case b.Status != snapshot.Failed:
		b.Failure = nil // the report is written first
	case b.Failure != nil:
	case b.Heartbeat.IsZero():
		b.Failure = &Failure{Code: fault.Invalid, Message: fmt.Sprintf("the build was cancelled, or not started within %s", snapshot.StartWithin)}
	default:
		b.Failure = &Failure{Code: fault.Unavailable, Message: "the API replica that ran the build has died or lost the store; build again, and the steps that were done come from the cache"}
	}
	return err
}

// BuildLog returns the entries that follow the first offset ones, and the build as it was just before: once that has ended, an
// empty page is the log's end. The build has its report only if it failed. A limit of 0 means MaxLogPage.
func (s *Service) BuildLog(ctx context.Context, c auth.Caller, id string, offset, limit int) (Build, []snapshot.LogEntry, error) {
	b, repo, err := s.findBuild(ctx, c, id)
	switch {
	case offset < 0:
		err = fault.Invalidf("a log's offset cannot be negative")
	case err == nil && b.Tenant != c.Tenant:
		err = fault.New(fault.Forbidden, "the log of a shared template's build is the operator's alone")
	}
	if err = cmp.Or(spec.CheckSize("the size of a page", limit, 1, MaxLogPage), err); err != nil {
		return Build{}, nil, err
	}
	safe, err := s.Safes.On(ctx, c, repo)
	if err == nil && b.Status == snapshot.Failed {
		err = b.readReport(ctx, safe)
	}
	if err != nil {
		return Build{}, nil, err
	}
	entries, err := safe.Log(ctx, id, offset, cmp.Or(limit, MaxLogPage))
	return b, entries, err
}

// CancelBuild makes a build fail within seconds, unless it is just finishing.
func (s *Service) CancelBuild(ctx context.Context, c auth.Caller, id string) error {
	b, repo, err := s.findBuild(ctx, c, id)
	if err != nil {
		return err
	} else if b.Ended() {
		return fault.New(fault.Conflict, "build %s is already %s", id, b.Status)
	}
	if err := repo.Builds.Cancel(ctx, id); err != nil || b.Status != snapshot.Waiting {
		return err
	}
	err = s.StartingBuild(ctx, c.Tenant, id, func() error {
		record, _, err := repo.Builds.Record(ctx, id)
		if err != nil || record.Status != snapshot.Waiting {
			return err
		}
		record.Status = snapshot.Failed
		return repo.Builds.PutRecord(ctx, record)
	})
	if fault.CodeOf(err) == fault.Conflict {
		return nil // the build is being started, and its first beat will see the cancellation
	}
	return err
}
