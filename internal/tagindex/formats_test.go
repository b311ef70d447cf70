package tagindex

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// The index's other tests need a Nomad server, and are in package control.
func TestFormats(t *testing.T) {
	x := New(nil, "system")
	golden.Complete(t, golden.Files{
		"version.json":   formatVersion,
		"paths.json":     []string{x.Of("acme", false).tagPath("web.v2", "latest"), x.Of("acme", true).buildPath("build"), adoptedPath},
		"name-path.json": x.NamesOf("acme").scope.tagPath("", "app/v1:good"),
		"tag.json":       snapshot.Tag{Template: "web.v2", Tag: "latest", Build: "build", Time: golden.Time(1)},
		"build.json":     build{Template: "web", Tags: []string{"latest"}, Started: true, Stored: true, Digest: "sha256:00"},
	})
}
