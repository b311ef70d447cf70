package tagindex

import (
	"context"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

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
