package dockerfile

import (
	"maps"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/yurt-sandbox/yurt/internal/recipe"
)

// maxValue keeps variables that hold each other twice over from doubling with each line.
const maxValue = 128 << 10

// scope is what is known of the variables before the build runs. Most words are expanded as it runs,
// when the base's variables are known too. Only those that choose the base or the files are expanded here.
type scope struct {
	escape    rune
	args, env map[string]value
	declared  map[string]bool // by ARG
	// hasBase says that a variable which the Dockerfile does not set may yet have a value.
	hasBase bool
}

type value struct {
	text string
	// needs names a variable of the base, without which the text is not known.
	needs string
}

func globalScope(escape rune, given map[string]string) *scope {
	s := &scope{escape: escape, args: map[string]value{}, declared: map[string]bool{}}
	for _, side := range []string{"BUILD", "TARGET"} {
		for part, text := range map[string]string{"PLATFORM": "linux/amd64", "OS": "linux", "ARCH": "amd64", "VARIANT": ""} {
			if other, found := given[side+part]; found {
				text, s.declared[side+part] = other, true
			}
			s.args[side+part] = value{text: text}
		}
	}
	return s
}

func (s *scope) newStage() *scope {
	return &scope{escape: s.escape, args: map[string]value{}, env: map[string]value{}, declared: map[string]bool{}, hasBase: true}
}

func (s *scope) lookup(name string) (value, bool) {
	if v, found := s.env[name]; found {
		return v, true
	}
	v, found := s.args[name]
	return v, found
}

func (s *scope) Get(name string) (string, bool) {
	v, found := s.lookup(name)
	return v.text, found
}

func (s *scope) Keys() []string {
	return slices.AppendSeq(slices.Collect(maps.Keys(s.args)), maps.Keys(s.env))
}

func (s *scope) evaluate(word string, keepQuotes bool) (value, error) {
	lexer := shell.NewLex(s.escape)
	lexer.SkipProcessQuotes = keepQuotes
	result, err := lexer.ProcessWordWithMatches(word, s)
	v := value{text: result.Result}
	for _, name := range slices.Sorted(maps.Keys(result.Matched)) {
		if used, _ := s.lookup(name); used.needs != "" {
			v.needs = used.needs
		}
	}
	for _, name := range slices.Sorted(maps.Keys(result.Unmatched)) {
		if s.hasBase && !s.declared[name] {
			v.needs = name
		}
	}
	switch {
	case err != nil && (v.needs == "" || !strings.Contains(word, "?")): // ${NAME:?} may hold once the base is known
		return v, invalid("%.300v", err)
	case !keepQuotes && len(v.text) > maxValue:
		return v, invalid("%.100q is longer than %d bytes once it is expanded", word, maxValue)
	}
	return v, nil
}

// check finds a word's mistakes before the build starts.
func (s *scope) check(word string) error {
	_, err := s.evaluate(word, false)
	return err
}

func (s *scope) expand(word string) (string, error) {
	v, err := s.evaluate(word, false)
	if err == nil && v.needs != "" {
		err = invalid("%.100q is needed before the build starts, but the Dockerfile does not set %s; set it with ARG or ENV", word, v.needs)
	}
	return v.text, err
}

func (t *translator) env() error {
	var step recipe.Step
	values := map[string]value{}
	for triple := range slices.Chunk(t.now.words, 3) { // name, value and separator
		name, err := t.stage.expand(triple[0])
		if err != nil {
			return err
		}
		if name == "" {
			return invalid("write ENV NAME=VALUE")
		}
		if values[name], err = t.stage.evaluate(triple[1], false); err != nil {
			return err
		}
		step.Env = append(step.Env, recipe.Variable{Name: name, Value: triple[1]})
	}
	maps.Copy(t.stage.env, values)
	t.add(step)
	return nil
}

// arg makes a step of each argument that has a value, since each sees the one before it.
func (t *translator) arg() (err error) {
	s := t.global
	if t.stage != nil {
		s = t.stage.scope
	}
	for _, word := range t.now.words {
		name, word, hasDefault := strings.Cut(word, "=")
		if name == "" {
			return invalid("write ARG NAME, or ARG NAME=VALUE")
		}
		text, literal := t.options.Args[name]
		if !literal && !hasDefault {
			text, literal = t.global.Get(name)
		}
		v := value{text: text}
		if literal {
			word = text
		} else if v, err = s.evaluate(word, false); err != nil {
			return err
		}
		if s.declared[name] = true; !literal && !hasDefault {
			continue
		}
		if s.args[name] = v; s != t.global {
			t.add(recipe.Step{Arg: []recipe.Variable{{Name: name, Value: word, Literal: literal}}})
		}
	}
	return nil
}
