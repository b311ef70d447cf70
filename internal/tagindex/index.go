// Package tagindex keeps in Nomad's Variables what the snapshot store is not trusted to say: which build each tag leads to,
// which template each build belongs to, the digest of each shared build, and which snapshot each name leads to.
// A signature in the store would not do, since whoever can write there could still delete an object or put an older one back.
//
// The API writes the index. A node reads it with the workload identity of the task that it starts.
package tagindex

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	ownPrefix    = "yurt/templates/"
	sharedPrefix = "yurt/shared-templates/"
	// adoptedPath exists once the index has taken over the templates that were in the store.
	adoptedPath = sharedPrefix + "adopted"
)

// Index holds one installation's tags. It is safe for concurrent use.
type Index struct {
	nomad *nomad.Client
	// system is the namespace of the leader's lock, which also has the shared templates.
	system string

	adopted atomic.Bool
	listed  sync.Map // Scope to the map[string]listedTag of its last full listing
}

// New returns the index whose shared templates are in the namespace system.
func New(client *nomad.Client, system string) *Index { return &Index{nomad: client, system: system} }

// Scope is one tenant's templates, or the shared ones.
type Scope struct {
	index             *Index
	namespace, prefix string
}

// Of returns the tenant's own templates, or the shared ones.
func (x *Index) Of(tenant string, shared bool) Scope {
	if shared {
		return Scope{x, x.system, sharedPrefix}
	}
	return Scope{x, tenant, ownPrefix}
}

func (s Scope) shared() bool { return s.prefix == sharedPrefix }

// Resolve finds the build that NAME[:TAG] or a build's id stands for. A name that the tenant
// has hides the shared template of that name with all its tags.
func (x *Index) Resolve(ctx context.Context, tenant, ref string) (build string, shared bool, err error) {
	for _, shared := range []bool{false, true} {
		if build, err = x.Of(tenant, shared).resolve(ctx, ref); build != "" || err != nil {
			return build, shared, err
		}
	}
	return "", false, snapshot.NoTemplate(ref)
}

// resolve gives "" if the scope does not know the name.
func (s Scope) resolve(ctx context.Context, ref string) (string, error) {
	if err := s.index.ready(ctx); err != nil {
		return "", err
	}
	if snapshot.IsBuild(ref) {
		if b, _, err := s.build(ctx, ref); !b.Stored {
			return "", err
		}
		return ref, nil
	}
	name, wanted, err := snapshot.ParseReference(ref)
	if err != nil {
		return "", snapshot.NoTemplate(ref)
	}
	wanted = cmp.Or(wanted, snapshot.DefaultTag)
	var tag snapshot.Tag
	if index, err := s.read(ctx, s.tagPath(name, wanted), &tag); index != 0 || err != nil {
		return tag.Build, err
	}
	tags, err := s.Tags(ctx, name)
	if len(tags) == 0 {
		return "", err
	}
	var others []string
	for _, tag := range tags {
		others = append(others, tag.Tag)
	}
	if i := slices.Index(others, wanted); i >= 0 { // it was set just now
		return tags[i].Build, nil
	}
	return "", fault.New(fault.TemplateNotFound, "template %s has no tag %s; it has %.300s", name, wanted, strings.Join(others, ", "))
}

// Locate is Resolve for a node, which also needs the digest of a shared build.
func (x *Index) Locate(ctx context.Context, tenant, ref string) (found snapshot.Located, err error) {
	if found.Build, found.Shared, err = x.Resolve(ctx, tenant, ref); err != nil || !found.Shared {
		return found, err
	}
	b, _, err := x.Of(tenant, true).build(ctx, found.Build)
	found.Digest = b.Digest
	return found, err
}

// ready keeps an index that is half filled from being used: a missing tag would let a shared template take its place.
func (x *Index) ready(ctx context.Context) error {
	adopted, err := x.isAdopted(ctx)
	if err == nil && !adopted {
		return fault.New(fault.Unavailable, "the API has not yet taken the store's templates and names into Nomad; try again, and if this lasts, its log says why")
	}
	return err
}

func (x *Index) isAdopted(ctx context.Context) (bool, error) {
	if x.adopted.Load() {
		return true, nil
	}
	index, err := x.Of("", true).read(ctx, adoptedPath, &struct{}{})
	if index != 0 {
		x.adopted.Store(true)
	}
	return index != 0, err
}

// Find returns the index that a task's identity may read. A node is not told the namespace
// of the shared templates: it is the one in which the identity can see them.
func Find(ctx context.Context, client *nomad.Client) (*Index, error) {
	x := New(client, nomad.AllNamespacesNamespace)
	marks, err := x.Of("", true).list(ctx, adoptedPath)
	switch {
	case err != nil:
		return nil, err
	case len(marks) == 0: // a list leaves out, without an error, what the identity may not see
		return nil, fault.New(fault.Unavailable, "the task cannot see the templates' Variables in Nomad; "+
			"run `yurt install --update` for the policies, and start an API of this release")
	case len(marks) > 1:
		return nil, fault.New(fault.Unavailable, "the task sees shared templates in the namespaces %s and %s; "+
			"turn on Nomad's ACLs, or delete the Variable %s that no API uses", marks[0].Namespace, marks[1].Namespace, adoptedPath)
	}
	x.system = marks[0].Namespace
	x.adopted.Store(true)
	return x, nil
}

// Like all of yurt's Variables, these have two items: the version of their format, and their value as JSON.
const formatVersion = "1"

// errChanged reports a check-and-set that lost.
var errChanged = fault.New(fault.Conflict, "another request changed the template at the same time; try again")

func (s Scope) query(ctx context.Context) *nomad.QueryOptions {
	return (&nomad.QueryOptions{Namespace: s.namespace}).WithContext(ctx)
}

func (s Scope) writing(ctx context.Context) *nomad.WriteOptions {
	return (&nomad.WriteOptions{Namespace: s.namespace}).WithContext(ctx)
}

// read decodes a Variable into value and returns its index, which is 0 if there is none. It asks Nomad's leader.
func (s Scope) read(ctx context.Context, path string, value any) (uint64, error) {
	v, _, err := s.index.nomad.Variables().Peek(path, s.query(ctx))
	if err != nil || v == nil {
		return 0, s.failure(err, path)
	}
	if v.Items["version"] != formatVersion || json.Unmarshal([]byte(v.Items["value"]), value) != nil {
		return 0, fault.New(fault.Unsupported, "this release of yurt cannot read the Variable %s in namespace %s; upgrade it", path, s.namespace)
	}
	return v.ModifyIndex, nil
}

// write succeeds if the Variable is still at index, where 0 means that it must not exist.
func (s Scope) write(ctx context.Context, path string, index uint64, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, _, err = s.index.nomad.Variables().CheckedUpdate(&nomad.Variable{
		Namespace: s.namespace, Path: path, ModifyIndex: index, Items: nomad.VariableItems{"version": formatVersion, "value": string(text)},
	}, s.writing(ctx))
	return s.failure(err, path)
}

func (s Scope) list(ctx context.Context, prefix string) ([]*nomad.VariableMetadata, error) {
	variables, _, err := s.index.nomad.Variables().PrefixList(prefix, s.query(ctx))
	return variables, s.failure(err, prefix)
}

func (s Scope) remove(ctx context.Context, path string) error {
	_, err := s.index.nomad.Variables().Delete(path, s.writing(ctx))
	return s.failure(err, path)
}

func (s Scope) failure(err error, path string) error {
	if err == nil {
		return nil
	} else if _, lost := errors.AsType[nomad.ErrCASConflict](err); lost {
		return errChanged
	}
	cause := fmt.Errorf("%s in namespace %s: %w", path, s.namespace, err)
	if refused(err) {
		return fault.Wrap(cause, fault.Unavailable, "Nomad refused yurt access to the Variables of templates or names; unless a Nomad server is just starting, run `yurt install --update` for the policies")
	}
	return fault.Wrap(cause, fault.Unavailable, "Nomad, which has templates' tags and snapshots' names, did not answer; try again")
}

func refused(err error) bool {
	reply, ok := errors.AsType[nomad.UnexpectedResponseError](err)
	return ok && reply.StatusCode() == http.StatusForbidden
}
