package tagindex

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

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
