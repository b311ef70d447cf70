package recipe

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

const (
	// defaultPath is what a guest's commands have where the template sets no PATH.
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// maxExpansion bounds the memory of the API that one word may take.
	maxExpansion = 16 << 20
)

// replaceAll matches the start of ${NAME//pattern/replacement}.
var replaceAll = regexp.MustCompile(`\$\{([\pL\pN_]+|.)//`)

// Expand gives a word's value.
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

// Get implements shell.EnvGetter.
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

// Keys implements shell.EnvGetter.
func (e *expansion) Keys() (names []string) {
	for _, scope := range e.scopes {
		for name := range scope {
			names = append(names, name)
		}
	}
	return names
}
