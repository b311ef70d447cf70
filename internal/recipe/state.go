package recipe

import (
	"cmp"
	"maps"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// State is all that the steps so far have set, beside files. It never holds a sandbox's own variables, and so no placeholder.
type State struct {
	guest.Settings
	args   map[string]string
	recipe Recipe
}

// Begin returns the state before the first step.
func (r Recipe) Begin(base guest.Settings) *State {
	s := &State{Settings: base, args: map[string]string{}, recipe: r}
	s.Env = map[string]string{}
	maps.Copy(s.Env, base.Env)
	// A Dockerfile's relative paths start at the root of an image that sets no directory.
	if r.Escape != "" && r.Base.Template == "" && r.Base.Sandbox == "" {
		s.WorkDir = cmp.Or(s.WorkDir, "/")
	}
	return s
}

// Environment is what a command gets.
func (s *State) Environment() map[string]string {
	all := maps.Clone(s.args)
	maps.Copy(all, s.Env)
	return all
}

// Set does a step that has Env or Arg.
func (s *State) Set(step Step) error {
	values, scope, size := map[string]string{}, s.args, 0
	if len(step.Env) > 0 {
		scope = s.Env
	}
	for name, value := range scope {
		size += len(name) + len(value)
	}
	for _, v := range slices.Concat(step.Env, step.Arg) {
		var err error
		if values[v.Name] = v.Value; !v.Literal {
			if values[v.Name], err = s.Expand(v.Value); err != nil {
				return err
			}
		}
		// Variables that hold each other twice over would double with each step.
		if len(values[v.Name]) > maxValueBytes {
			return invalid("the variable %s is longer than %d bytes", v.Name, maxValueBytes)
		}
		if size += len(v.Name) + len(values[v.Name]); size > maxVariablesBytes {
			return invalid("the variables have over %d MiB together; put long values into files", maxVariablesBytes>>20)
		}
	}
	maps.Copy(scope, values)
	return nil
}

// Final returns the settings of the finished template.
func (s *State) Final() guest.Settings {
	final, r := s.Settings, s.recipe
	if r.Entrypoint != nil {
		final.Entrypoint, final.Cmd = r.Entrypoint, nil
	}
	if r.Cmd != nil {
		final.Cmd = r.Cmd
	}
	if r.Start != nil {
		final.Start, final.Ready = r.Start, nil
	}
	if r.Ready != nil {
		final.Ready = r.Ready
	}
	return final
}
