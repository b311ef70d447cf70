package e2b

import (
	"strings"

	"github.com/google/uuid"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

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
