package e2b

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

type templateAPI struct {
	builds    Builds
	snapshots snapshotAPI // one route deletes either
}

type buildInfo struct {
	BuildID     string    `json:"buildID"`
	Status      string    `json:"status"`
	Tags        []string  `json:"tags"`
	CreatedAt   time.Time `json:"createdAt"`
	UpdatedAt   time.Time `json:"updatedAt"`
	FinishedAt  time.Time `json:"finishedAt,omitzero"`
	CPUCount    int       `json:"cpuCount"`
	MemoryMB    int       `json:"memoryMB"`
	DiskSizeMB  int       `json:"diskSizeMB"`
	EnvdVersion string    `json:"envdVersion"`
}

func buildInfoOf(t build.Template, b build.Build) buildInfo {
	info := buildInfo{
		BuildID: e2bBuild(b.ID), Status: statusOf(b), Tags: []string{}, CreatedAt: b.Created, UpdatedAt: cmp.Or(b.Heartbeat, b.Created),
		CPUCount: b.VCPUs, MemoryMB: b.MemoryMiB, DiskSizeMB: b.DiskMiB, EnvdVersion: envd.Version,
	}
	if b.Ended() {
		info.FinishedAt = info.UpdatedAt
	}
	for _, tag := range t.Tags {
		if tag.Build == b.ID {
			info.Tags = append(info.Tags, e2bTag(tag.Tag))
		}
	}
	return info
}

// templateInfo serves for both of E2B's shapes: a list's entry, and one template.
type templateInfo struct {
	TemplateID   string     `json:"templateID"`
	Names        []string   `json:"names"`
	Aliases      []string   `json:"aliases"`
	Public       bool       `json:"public"`
	IsDefault    bool       `json:"isDefault"`
	CreatedAt    time.Time  `json:"createdAt"`
	UpdatedAt    time.Time  `json:"updatedAt"`
	BuildCount   int        `json:"buildCount"`
	BuildStatus  string     `json:"buildStatus"`
	DefaultBuild *buildInfo `json:"defaultBuild,omitempty"`

	BuildID     string `json:"buildID"`
	CPUCount    int    `json:"cpuCount"`
	MemoryMB    int    `json:"memoryMB"`
	DiskSizeMB  int    `json:"diskSizeMB"`
	EnvdVersion string `json:"envdVersion"`

	// yurt does not record these, and the Python SDK needs the keys.
	CreatedBy     *struct{}  `json:"createdBy"`
	LastSpawnedAt *time.Time `json:"lastSpawnedAt"`
	SpawnCount    int        `json:"spawnCount"`
}

func (c call) namesOf(t build.Template) []string {
	if t.BuiltIn || t.Shared {
		return []string{t.Name}
	}
	return []string{c.caller.Tenant + "/" + t.Name}
}

func (c call) templateInfo(t build.Template) templateInfo {
	epoch := time.Unix(0, 0).UTC()
	info := templateInfo{
		TemplateID: t.Name, Names: c.namesOf(t), Aliases: []string{t.Name}, Public: t.BuiltIn || t.Shared, IsDefault: t.BuiltIn,
		CreatedAt: epoch, UpdatedAt: epoch, BuildCount: len(t.Builds), BuildStatus: string(snapshot.Ready), BuildID: e2bBuild(""), EnvdVersion: envd.Version,
	}
	if len(t.Builds) == 0 {
		return info
	}
	builds := rest.Map(t.Builds, func(b build.Build) buildInfo { return buildInfoOf(t, b) })
	info.CreatedAt, info.UpdatedAt, info.BuildStatus = builds[len(builds)-1].CreatedAt, builds[0].UpdatedAt, builds[0].Status
	shown := builds[max(0, slices.IndexFunc(t.Builds, func(b build.Build) bool { return b.Status == snapshot.Ready }))]
	if i := slices.IndexFunc(builds, func(b buildInfo) bool { return slices.Contains(b.Tags, defaultTag) }); i >= 0 {
		shown, info.DefaultBuild = builds[i], &builds[i]
	}
	info.BuildID, info.CPUCount, info.MemoryMB, info.DiskSizeMB = shown.BuildID, shown.CPUCount, shown.MemoryMB, shown.DiskSizeMB
	return info
}

func (a templateAPI) all(c call) ([]templateInfo, error) {
	if c.URL.Query().Get("teamID") != "" {
		return nil, errTeams
	}
	all, err := a.builds.ListTemplates(c.Context(), c.caller)
	// A name is an id here, so it is listed once.
	return rest.Map(slices.CompactFunc(all, func(a, b build.Template) bool { return a.Name == b.Name }), c.templateInfo), err
}

func (a templateAPI) listAll(c call) error {
	all, err := a.all(c)
	return c.reply(http.StatusOK, all, err)
}

func (a templateAPI) listPage(c call) error {
	all, err := a.all(c)
	return replyWithPage(c, all, func(t templateInfo) string { return t.TemplateID }, err)
}

func (a templateAPI) get(c call) error {
	t, err := a.builds.GetTemplate(c.Context(), c.caller, c.templateRef(c.id()))
	return c.reply(http.StatusOK, c.templateInfo(t), err)
}

// part serves three routes, which a ServeMux would find ambiguous.
func (a templateAPI) part(c call) error {
	id, part := c.id(), c.PathValue("part")
	if id == "aliases" {
		return a.exists(c, part)
	} else if part != "tags" && part != "builds" {
		return unsupported(c.Method + " " + c.URL.EscapedPath())
	}
	t, err := a.builds.GetTemplate(c.Context(), c.caller, c.templateRef(id))
	if err != nil {
		return err
	} else if part == "builds" {
		return listBuilds(c, t)
	}
	return c.reply(http.StatusOK, rest.Map(t.Tags, func(tag snapshot.Tag) map[string]any {
		return map[string]any{"tag": e2bTag(tag.Tag), "buildID": e2bBuild(tag.Build), "createdAt": tag.Time}
	}), nil)
}

// exists counts only what a sandbox can start from, since programs ask in order to skip a build.
func (a templateAPI) exists(c call, name string) error {
	ref := c.templateRef(name)
	t, err := a.builds.GetTemplate(c.Context(), c.caller, ref)
	if err != nil {
		return err
	} else if !t.BuiltIn && len(t.Tags) == 0 {
		return fault.New(fault.TemplateNotFound, "template %s has no build that a tag leads to", t.Name)
	}
	return c.reply(http.StatusOK, map[string]any{"templateID": t.Name, "public": t.BuiltIn || t.Shared}, nil)
}

func listBuilds(c call, t build.Template) error {
	statuses, tags := c.words("statuses"), rest.Map(c.words("tags"), func(tag string) string { return e2bTag(yurtTag(tag)) })
	builds := slices.DeleteFunc(rest.Map(t.Builds, func(b build.Build) buildInfo { return buildInfoOf(t, b) }), func(b buildInfo) bool {
		return len(statuses) > 0 && !slices.Contains(statuses, b.Status) ||
			len(tags) > 0 && !slices.ContainsFunc(tags, func(tag string) bool { return slices.Contains(b.Tags, tag) })
	})
	return replyWithPage(c, builds, func(b buildInfo) string {
		return fmt.Sprintf("%019d%s", math.MaxInt64-b.CreatedAt.UnixNano(), b.BuildID) // newest first
	}, nil)
}

type assignTagsRequest struct {
	Target string   `json:"target"`
	Tags   []string `json:"tags"`
}

func (a templateAPI) assignTags(c call, body assignTagsRequest) error {
	tags := rest.Map(body.Tags, yurtTag)
	build, err := a.builds.TagBuild(c.Context(), c.caller, c.templateRef(body.Target), tags)
	return c.reply(http.StatusCreated, map[string]any{"buildID": e2bBuild(build.ID), "tags": rest.Map(tags, e2bTag)}, err)
}

type removeTagsRequest struct {
	Name string   `json:"name"`
	Tags []string `json:"tags"`
}

func (a templateAPI) removeTags(c call, body removeTagsRequest) error {
	if strings.Contains(body.Name, ":") || len(body.Tags) == 0 {
		return fault.New(fault.Invalid, "give a template's name without a tag, and the tags to remove")
	}
	t, err := a.builds.GetTemplate(c.Context(), c.caller, c.templateRef(body.Name))
	for _, tag := range t.Tags {
		if err == nil && slices.Contains(rest.Map(body.Tags, yurtTag), tag.Tag) {
			err = a.builds.RemoveTemplate(c.Context(), c.caller, t.Name+":"+tag.Tag, false)
		}
	}
	return c.done(err)
}

// deleteEither serves both Template.delete and delete_snapshot. It does not guess which is meant.
func (a templateAPI) deleteEither(c call) error {
	name := c.id()
	if c.isFullName(name) || isSnapshotID(c.snapshotRef(name)) {
		return a.snapshots.delete(c)
	}
	ref := c.templateRef(name)
	if _, err := a.builds.GetTemplate(c.Context(), c.caller, ref); fault.CodeOf(err) == fault.TemplateNotFound {
		return a.snapshots.delete(c)
	} else if err != nil {
		return err
	}
	removal := rest.Admin("template.remove")
	if err := cmp.Or(auditlog.Begin(c.Context(), removal.Name, name), c.caller.May(removal)); err != nil {
		return err
	}
	switch found, err := a.snapshots.has(c, name); {
	case err != nil:
		return err
	case found:
		return fault.New(fault.Conflict, "%s is both a template and a snapshot; delete the snapshot by its snapshot id, or the template with `yurt template rm`", ref)
	case strings.Contains(ref, ":"):
		return fault.New(fault.Invalid, "%s is one tag of a template; remove it with remove_tags, or delete the template by its name alone", ref)
	}
	return c.done(a.builds.RemoveTemplate(c.Context(), c.caller, ref, false))
}

// E2B names templates and snapshots alike, as [TEAM/]NAME[:TAG]. The team is the tenant.
const (
	defaultTag  = "default"
	buildPrefix = "build-"
)

func (c call) withoutTeam(name string) string {
	return strings.TrimPrefix(strings.ToLower(name), c.caller.Tenant+"/")
}

// isFullName reports whether a name has its team and its tag, as the id of a named snapshot does.
func (c call) isFullName(name string) bool {
	return strings.Contains(name, ":") && c.withoutTeam(name) != strings.ToLower(name)
}

// snapshotRef gives a snapshot's name or id in yurt, where the default tag is implied.
func (c call) snapshotRef(name string) string {
	return strings.TrimSuffix(c.withoutTeam(name), ":"+defaultTag)
}

// templateRef gives NAME, NAME:TAG or a build's id. In E2B a build's id may stand for a tag.
func (c call) templateRef(name string) string {
	name, tag, tagged := strings.Cut(c.withoutTeam(name), ":")
	switch {
	case !tagged:
		return name
	case len(tag) == len(uuid.Nil.String()) && uuid.Validate(tag) == nil:
		return yurtBuild(tag)
	}
	return name + ":" + yurtTag(tag)
}

// baseRef is templateRef for what is started from. It drops the default tag, since a built-in template has none.
func (c call) baseRef(name string) string {
	return strings.TrimSuffix(c.templateRef(name), ":"+snapshot.DefaultTag)
}

func yurtTag(tag string) string {
	if tag = strings.ToLower(tag); tag == defaultTag {
		return snapshot.DefaultTag
	}
	return tag
}

func e2bTag(tag string) string {
	if tag == snapshot.DefaultTag {
		return defaultTag
	}
	return tag
}

func yurtBuild(id string) string {
	return buildPrefix + strings.ReplaceAll(strings.ToLower(id), "-", "")
}

// e2bBuild writes a build's id as the UUID that it is. No build gives the nil UUID.
func e2bBuild(id string) string {
	parsed, _ := uuid.Parse(strings.TrimPrefix(id, buildPrefix))
	return parsed.String()
}
