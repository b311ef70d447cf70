package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// A Variable has two items: the version of its format, and its value as JSON.
const (
	formatVersion = 1
	versionItem   = "version"
	valueItem     = "value"
)

// errChanged reports a check-and-set that lost.
var errChanged = errors.New("the variable was changed by another writer")

// place is where a Variable is.
type place struct{ tenant, path string }

func (p place) String() string { return p.path + " in namespace " + p.tenant }

func query(ctx context.Context, tenant string) *nomad.QueryOptions {
	return (&nomad.QueryOptions{Namespace: tenant}).WithContext(ctx)
}

func write(ctx context.Context, tenant string) *nomad.WriteOptions {
	return (&nomad.WriteOptions{Namespace: tenant}).WithContext(ctx)
}

// save writes value if the Variable is still at index, where 0 means that it must not exist.
// It returns the new index.
func save(ctx context.Context, client *nomad.Client, at place, index uint64, value any) (uint64, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return 0, err
	}
	saved, _, err := client.Variables().CheckedUpdate(&nomad.Variable{
		Namespace:   at.tenant,
		Path:        at.path,
		ModifyIndex: index,
		Items:       nomad.VariableItems{versionItem: strconv.Itoa(formatVersion), valueItem: string(text)},
	}, write(ctx, at.tenant))
	if err != nil {
		return 0, casFailure(err, "write "+at.String())
	}
	return saved.ModifyIndex, nil
}

// erase deletes the Variable if it is still at index.
func erase(ctx context.Context, client *nomad.Client, at place, index uint64) error {
	_, err := client.Variables().CheckedDelete(at.path, index, write(ctx, at.tenant))
	return casFailure(err, "delete "+at.String())
}

// load reads a Variable into value and returns its index, which is 0 if there is none.
func load(ctx context.Context, client *nomad.Client, at place, value any) (uint64, error) {
	v, _, err := client.Variables().Peek(at.path, query(ctx, at.tenant))
	if err != nil || v == nil {
		return 0, nomadFailure(err, "read "+at.String())
	}
	return v.ModifyIndex, decode(v, value)
}

// formatError reports a Variable that this release cannot read. Such a Variable is left alone.
type formatError struct {
	at     place
	reason string
}

func (e *formatError) Error() string { return fmt.Sprintf("variable %s %s", e.at, e.reason) }

func decode(v *nomad.Variable, value any) error {
	at := place{v.Namespace, v.Path}
	if version := v.Items[versionItem]; version != strconv.Itoa(formatVersion) {
		return &formatError{at, fmt.Sprintf("has format version %q, and this release of yurt reads version %d", version, formatVersion)}
	}
	if err := json.Unmarshal([]byte(v.Items[valueItem]), value); err != nil {
		return &formatError{at, "is damaged: " + err.Error()}
	}
	return nil
}

func casFailure(err error, action string) error {
	if _, lost := errors.AsType[nomad.ErrCASConflict](err); lost {
		return errChanged
	}
	return nomadFailure(err, action)
}

// nomadFailure tells the caller that Nomad failed and keeps the details for the log.
func nomadFailure(err error, action string) error {
	if err == nil {
		return nil
	}
	cause := fmt.Errorf("%s: %w", action, err)
	if statusOf(err) == http.StatusForbidden {
		return fault.Wrap(cause, fault.Unavailable, "Nomad refused yurt's token; unless a Nomad server is just starting, it needs the policy in jobs/policies/api.hcl")
	}
	return fault.Wrap(cause, fault.Unavailable, "a call to Nomad failed; try again")
}

// statusOf returns the HTTP status of Nomad's reply, or 0 if there was no reply.
func statusOf(err error) int {
	if reply, ok := errors.AsType[nomad.UnexpectedResponseError](err); ok {
		return reply.StatusCode()
	}
	return 0
}
