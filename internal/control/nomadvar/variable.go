// Package nomadvar stores typed values in Nomad's Variables, which are the API's only database.
// Every write is a check-and-set. A Table caches the Variables under one prefix, and a Lock elects one replica.
package nomadvar

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
)

// Unreadable reports whether err is of a Variable in a format that this release does not know.
func Unreadable(err error) bool {
	_, is := errors.AsType[formatError](err)
	return is
}

// A Variable has two items: the version of its format, and its value as JSON.
const (
	formatVersion = 1
	VersionItem   = "version"
	ValueItem     = "value"
)

// ErrChanged reports a check-and-set that lost.
var ErrChanged = errors.New("the variable was changed by another writer")

type Path struct{ Namespace, Name string }

func (p Path) String() string { return p.Name + " in namespace " + p.Namespace }

// Save writes value if the Variable is still at index, where 0 means that it must not exist.
// It returns the new index.
func Save(ctx context.Context, client *nomad.Client, at Path, index uint64, value any) (uint64, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return 0, err
	}
	saved, _, err := client.Variables().CheckedUpdate(&nomad.Variable{
		Namespace:   at.Namespace,
		Path:        at.Name,
		ModifyIndex: index,
		Items:       nomad.VariableItems{VersionItem: strconv.Itoa(formatVersion), ValueItem: string(text)},
	}, nomadcall.Write(ctx, at.Namespace))
	if err != nil {
		return 0, casFailure(err, "write "+at.String())
	}
	return saved.ModifyIndex, nil
}

// Erase deletes the Variable if it is still at index.
func Erase(ctx context.Context, client *nomad.Client, at Path, index uint64) error {
	_, err := client.Variables().CheckedDelete(at.Name, index, nomadcall.Write(ctx, at.Namespace))
	return casFailure(err, "delete "+at.String())
}

// Load reads a Variable into value and returns its index, which is 0 if there is none.
func Load(ctx context.Context, client *nomad.Client, at Path, value any) (uint64, error) {
	v, _, err := client.Variables().Peek(at.Name, nomadcall.Query(ctx, at.Namespace))
	if err != nil || v == nil {
		return 0, nomadcall.Failure(err, "read "+at.String())
	}
	return v.ModifyIndex, Decode(v, value)
}

// formatError reports a Variable that this release cannot read. Such a Variable is left alone.
type formatError struct{ error }

// Decode reads a Variable that Save wrote into value. It gives a formatError for another version or for bad JSON.
func Decode(v *nomad.Variable, value any) error {
	at := Path{v.Namespace, v.Path}
	if version := v.Items[VersionItem]; version != strconv.Itoa(formatVersion) {
		return formatError{fmt.Errorf("variable %s has format version %q, and this release of yurt reads version %d", at, version, formatVersion)}
	}
	if err := json.Unmarshal([]byte(v.Items[ValueItem]), value); err != nil {
		return formatError{fmt.Errorf("variable %s is damaged: %w", at, err)}
	}
	return nil
}

func casFailure(err error, action string) error {
	if _, lost := errors.AsType[nomad.ErrCASConflict](err); lost {
		return ErrChanged
	}
	return nomadcall.Failure(err, action)
}

// IgnoreChanged drops ErrChanged, for a writer that has nothing left to do once another has been first.
func IgnoreChanged(err error) error {
	if errors.Is(err, ErrChanged) {
		return nil
	}
	return err
}
