// Package plan describes a set-up as a list of steps, so that it can be shown before it is carried out.
package plan

import (
	"context"
	"fmt"
	"strings"
)

type Action string

const (
	Create Action = "create"
	Keep   Action = "keep"   // it is there, and stays as it is
	Update Action = "update" // it is there, and is not what yurt would write
)

// Decide returns the action for something that may exist, and may be as wanted.
func Decide(exists, same bool) Action {
	switch {
	case !exists:
		return Create
	case same:
		return Keep
	}
	return Update
}

// Step is one object in Nomad or Vault.
type Step struct {
	Action Action `json:"action"`
	Name   string `json:"name"`           // such as "Vault policy yurt-api"
	Note   string `json:"note,omitempty"` // what an operator should know about it
	Text   string `json:"text,omitempty"` // what is written; never a secret

	Apply func(context.Context) error `json:"-"`
}

// Plan is steps in the order in which they must be applied.
type Plan []Step

// Conflicts returns an error that names each step that is an Update, or nil if there is none.
func (p Plan) Conflicts() error {
	var names []string
	for _, step := range p {
		if step.Action == Update {
			names = append(names, step.Name)
		}
	}
	if names == nil {
		return nil
	}
	return fmt.Errorf("nothing was changed, because these exist and differ from what yurt would write:\n  %s", strings.Join(names, "\n  "))
}

// Apply carries out every step that changes something, and tells done of it, unless that is nil.
// After a failure, a new plan takes up the rest.
func (p Plan) Apply(ctx context.Context, done func(Step)) error {
	for _, step := range p {
		if step.Action == Keep {
			continue
		}
		if err := step.Apply(ctx); err != nil {
			return fmt.Errorf("%s the %s: %w", step.Action, step.Name, err)
		}
		if done != nil {
			done(step)
		}
	}
	return nil
}
