package recipe

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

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

const (
	// defaultPath is what a guest's commands have where the template sets no PATH.
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// maxExpansion bounds the memory of the API that one word may take.
	maxExpansion = 16 << 20
)

// replaceAll matches the start of ${NAME//pattern/replacement}.
var replaceAll = regexp.MustCompile(`\$\{([\pL\pN_]+|.)//`)

func (s *State) Expand(word string) (string, error) {
	fallback := map[string]string{"PATH": defaultPath}
	lexer := shell.NewLex(rune(cmp.Or(s.recipe.Escape, `\`)[0]))
	if s.recipe.Escape == "" {
		lexer.SkipProcessQuotes, fallback["HOME"] = true, s.usualHome()
		word = strings.NewReplacer(`\$`, `\$`, `\`, `\\`).Replace(word)
	}
	known := &expansion{scopes: []map[string]string{s.Env, s.args, fallback}, multiplies: map[string]bool{}, most: int64(len(word))}
	for _, match := range replaceAll.FindAllStringSubmatch(word, -1) {
		known.multiplies[match[1]] = true
	}
	switch value, _, err := lexer.ProcessWord(word, known); {
	case known.most > maxExpansion:
		return "", invalid("expanding the variables in a word could take over %d MiB; work its value out in a command", maxExpansion>>20)
	case err != nil:
		return "", invalid("%.300v", err)
	default:
		return value, nil
	}
}

func (s *State) usualHome() string {
	switch name, _, _ := strings.Cut(s.User, ":"); name {
	case "root", "0":
		return "/root"
	default:
		return "/home/" + cmp.Or(name, "user")
	}
}

// expansion gives the lexer, which has no limit of its own, the variables for one word until that could be too long.
type expansion struct {
	scopes []map[string]string
	// multiplies has the variables in which every byte may be replaced by all that was expanded before.
	multiplies map[string]bool
	// most is how long the word can be by now.
	most int64
}

func (e *expansion) Get(name string) (string, bool) {
	for _, scope := range e.scopes {
		value, found := scope[name]
		if !found || e.most > maxExpansion {
			continue
		}
		if e.multiplies[name] {
			e.most *= int64(len(value)) + 1
		}
		if e.most += int64(len(value)); e.most <= maxExpansion {
			return value, true
		}
	}
	return "", false
}

func (e *expansion) Keys() (names []string) {
	for _, scope := range e.scopes {
		names = slices.AppendSeq(names, maps.Keys(scope))
	}
	return names
}
