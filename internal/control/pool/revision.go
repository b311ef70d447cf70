package pool

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/hexid"
)

// RevisionOf hashes all of a job that makes a slot what it is. A dispatched child has its parent's revision.
func RevisionOf(job *nomad.Job) string {
	meta := maps.Clone(job.Meta)
	for _, key := range []string{WarmMeta, retentionMeta, PoolMeta, RevisionMeta, BuildMeta} {
		delete(meta, key)
	}
	parts := convert[any](map[string]any{
		"groups": job.TaskGroups, "meta": meta, "priority": job.Priority,
		"datacenters": job.Datacenters, "node_pool": job.NodePool,
		"constraints": job.Constraints, "affinities": job.Affinities, "spreads": job.Spreads,
	})
	return hexid.Digest(string(encode(withoutZeros(parts))))[:16]
}

// withoutZeros drops the empty fields of decoded JSON. A newer Nomad library brings new empty
// fields, and replicas that differ only in that must agree on a revision.
func withoutZeros(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for key, field := range v {
			if v[key] = withoutZeros(field); v[key] == nil {
				delete(v, key)
			}
		}
		if len(v) == 0 {
			return nil
		}
	case []any:
		for i := range v {
			v[i] = withoutZeros(v[i])
		}
		if len(v) == 0 {
			return nil
		}
	default:
		if v == "" || v == false || v == 0.0 {
			return nil
		}
	}
	return value
}

// convert makes a deep copy, by way of JSON, of something that was read from JSON.
func convert[T any](from any) (to T) {
	if err := json.Unmarshal(encode(from), &to); err != nil {
		panic(err)
	}
	return to
}

func encode(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

// A pool rolls when its template's tag moves to a new build. So that a node needs to know nothing of that, the slots of a
// template that is not built in have the revision JOB_REVISION + mark + BUILD, which makes each build a Kind of its own.
const (
	poolMark = "@"
	copyMark = "="
)

// OfBuild returns the pool pinned to one build of its template.
func (p *Pool) OfBuild(build string) *Pool {
	pinned := *p
	pinned.Build, pinned.Revision = build, p.Revision+poolMark+build
	switch {
	case p.Custom:
		pinned.Revision = p.Revision + copyMark + build
	case p.Problem == "" && !slices.Contains(p.Job.ParameterizedJob.MetaOptional, BuildMeta):
		pinned.Warm, pinned.Problem = 0, `for a template that is not built in, its parameterized block must have meta_optional = ["`+BuildMeta+`"]`
	}
	return &pinned
}

func (k Kind) JobRevision() string {
	revision, _, _ := strings.Cut(k.Revision, poolMark)
	return revision
}

// Outgoing reports whether slots of a kind differ from the pool's own only in their build.
func (p *Pool) Outgoing(k Kind) bool {
	return !p.Custom && k != p.Kind && k.Tenant == p.Tenant && k.PoolName == p.PoolName && strings.HasPrefix(k.Revision, p.JobRevision()+poolMark)
}
