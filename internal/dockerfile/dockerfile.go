// Package dockerfile turns a Dockerfile and its context into a recipe and the uploads that it needs.
// It runs on the user's machine, whatever its system.
package dockerfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/recipe"
)

// Options are what `docker build` takes beside the Dockerfile's text.
type Options struct {
	// Context is the directory that COPY and ADD read.
	Context string
	// Path is the Dockerfile's, if it has one. PATH.dockerignore then wins over the context's .dockerignore.
	Path string
	// Args are the values of --build-arg.
	Args map[string]string
}

// Plan is a build, ready to be sent.
type Plan struct {
	Recipe  recipe.Recipe
	Uploads map[recipe.Upload]*Upload
	// Notices tell the user of what has no effect, or another than with Docker.
	Notices []string
}

type translator struct {
	Plan
	options Options
	// global holds the arguments before the first FROM.
	global *scope
	// stages are all so far, with those that only stand for the image of a COPY --from. stage is the one that is being read.
	stages  []*stage
	stage   *stage
	context *buildContext
	now     instruction
}

// instruction is one of the Dockerfile's, with its lines joined.
type instruction struct {
	*parser.Node
	name  string
	words []string
	flags map[string]string
	// mounts are the values of --mount, the one flag that may be repeated.
	mounts []string
}

func invalid(format string, args ...any) error { return fault.New(fault.Invalid, format, args...) }

func unsupported(format string, args ...any) error {
	return fault.New(fault.Unsupported, format, args...)
}

// Parse reads a Dockerfile, and all the files that it copies, for their digests. Its errors name the line.
func Parse(r io.Reader, options Options) (*Plan, error) {
	parsed, err := parse(r)
	if err != nil {
		return nil, err
	}
	t := &translator{options: options, global: globalScope(parsed.EscapeToken, options.Args)}
	t.Recipe.Escape, t.Uploads = string(parsed.EscapeToken), map[recipe.Upload]*Upload{}
	for _, node := range parsed.AST.Children {
		if err := atLine(node.StartLine, t.translate(node)); err != nil && (t.stage == nil || t.now.name == "FROM") {
			return nil, err
		} else if err != nil && t.stage.err == nil {
			t.stage.err = err
		}
	}
	if t.stage == nil {
		return nil, invalid("the Dockerfile has no FROM; begin it with one, such as FROM debian:13")
	}
	if err := t.gather(); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(options.Args)) {
		if !t.global.declared[name] && !slices.ContainsFunc(t.stages, func(s *stage) bool { return s.declared[name] }) {
			return nil, invalid("the build argument %.100q is not used; add ARG %[1]s to the Dockerfile, or leave it out", name)
		}
	}
	if err := t.Recipe.Validate(); err != nil {
		return nil, err
	}
	return &t.Plan, nil
}

func atLine(line int, err error) error {
	if err == nil {
		return nil
	}
	code := fault.Invalid
	if known, ok := errors.AsType[*fault.Error](err); ok {
		code = known.Code
	}
	return fault.New(code, "Dockerfile line %d: %s", line, err) // the files are the user's own, so their errors may be shown
}

// readText returns UTF-8 with Unix line ends. A heredoc would keep its carriage returns, and they break scripts.
func readText(r io.Reader, what string) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), recipe.MaxBytes+1))
	switch {
	case err != nil:
		return nil, invalid("cannot read %s: %v", what, err)
	case len(text) > recipe.MaxBytes:
		return nil, fault.New(fault.TooLarge, "%s is over %d MiB; check that it is the right file", what, recipe.MaxBytes>>20)
	case bytes.IndexByte(text, 0) >= 0:
		return nil, invalid("%s is not text; save it as UTF-8", what)
	}
	return []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))), nil
}

var usualSyntax = regexp.MustCompile(`^(docker\.io/)?docker/dockerfile(-upstream)?([:@]|$)`)

func parse(r io.Reader) (*parser.Result, error) {
	text, err := readText(r, "the Dockerfile")
	if err != nil {
		return nil, err
	}
	if syntax, _, _, found := parser.DetectSyntax(text); found && !usualSyntax.MatchString(syntax) {
		return nil, unsupported("the Dockerfile's syntax, %.100q, is not supported; only docker/dockerfile is", syntax)
	}
	parsed, err := parser.Parse(bytes.NewReader(text))
	hint := ""
	if err != nil && strings.Contains(err.Error(), "unterminated heredoc") {
		hint = "; end it with a line that has its name alone, with no space before or after"
	}
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 && len(located.Locations[0]) > 0 {
		return nil, invalid("Dockerfile line %d: %.300v%s", max(located.Locations[0][0].Start.Line, 1), err, hint)
	} else if err != nil {
		return nil, invalid("the Dockerfile is not valid: %.300v", err)
	}
	return parsed, nil
}

// instructions are those that are supported, each with its flags.
var instructions = map[string]struct {
	translate func(*translator) error
	flags     []string
}{
	"FROM":        {(*translator).from, []string{"--platform"}},
	"RUN":         {(*translator).run, []string{"--mount"}},
	"COPY":        {(*translator).copy, []string{"--chown", "--chmod", "--link", "--from"}},
	"ADD":         {(*translator).copy, []string{"--chown", "--chmod", "--link"}},
	"ENV":         {(*translator).env, nil},
	"ARG":         {(*translator).arg, nil},
	"WORKDIR":     {(*translator).workDir, nil},
	"USER":        {(*translator).user, nil},
	"CMD":         {(*translator).cmd, nil},
	"ENTRYPOINT":  {(*translator).entrypoint, nil},
	"SHELL":       {(*translator).shell, nil},
	"VOLUME":      {(*translator).volume, nil},
	"HEALTHCHECK": {(*translator).metadata, []string{"--interval", "--timeout", "--start-period", "--start-interval", "--retries"}},
	"STOPSIGNAL":  {(*translator).metadata, nil},
	"LABEL":       {(*translator).metadata, nil},
	"MAINTAINER":  {(*translator).metadata, nil},
	"EXPOSE":      {(*translator).metadata, nil},
}

// instead says what to do without a part of Docker's language.
var instead = map[string]string{
	"ONBUILD":   "put the instruction into the Dockerfile that builds on this template",
	"--network": "give the build an egress policy",
}

func (t *translator) translate(node *parser.Node) error {
	t.now = instruction{Node: node, name: strings.ToUpper(node.Value), flags: map[string]string{}}
	name := t.now.name
	known, found := instructions[name]
	switch {
	case instead[name] != "":
		return unsupported("%s is not supported; %s", name, instead[name])
	case !found:
		return invalid("%.40q is not an instruction; check its spelling, and that the line before ends with %s if it goes on", node.Value, t.Recipe.Escape)
	case t.stage == nil && name != "FROM" && name != "ARG":
		return invalid("%s comes before FROM, where only ARG may", name)
	}
	for _, flag := range node.Flags {
		flag, value, _ := strings.Cut(flag, "=")
		switch {
		case instead[flag] != "":
			return unsupported("%s %s is not supported; %s", name, flag, instead[flag])
		case !slices.Contains(known.flags, flag):
			return unsupported("%s %.40s is not supported; remove it", name, flag)
		case flag == "--link": // it only helps Docker's cache
		case flag == "--mount":
			t.now.mounts = append(t.now.mounts, value)
		case value == "" || t.now.flags[flag] != "":
			return invalid("give %s once, as %[1]s=VALUE", flag)
		}
		t.now.flags[flag] = value
	}
	for word := node.Next; word != nil; word = word.Next {
		t.now.words = append(t.now.words, word.Value)
	}
	if len(t.now.words) == 0 && (!node.Attributes["json"] || name != "CMD" && name != "ENTRYPOINT") {
		return invalid("%s needs an argument", name)
	}
	return known.translate(t)
}

func (t *translator) add(step recipe.Step) {
	words := strings.Fields(t.now.Original)
	step.Text = fmt.Sprintf("line %d: %s %.300s", t.now.StartLine, t.now.name, strings.Join(words[1:], " "))
	t.stage.Steps = append(t.stage.Steps, step)
}

func (t *translator) notice(format string, args ...any) {
	t.Notices = append(t.Notices, fmt.Sprintf("Dockerfile line %d: ", t.now.StartLine)+fmt.Sprintf(format, args...))
}

func (t *translator) metadata() error {
	t.notice("%s has no effect on a template", t.now.name)
	return nil
}

func (t *translator) workDir() error {
	t.add(recipe.Step{WorkDir: t.now.words[0]})
	return t.stage.check(t.now.words[0])
}

func (t *translator) user() error {
	t.stage.runAs = ""
	t.add(recipe.Step{User: &recipe.User{Name: t.now.words[0]}})
	return t.stage.check(t.now.words[0])
}

// volume makes the directories, as starting a container would. They are on the sandbox's disk, like all else.
func (t *translator) volume() error {
	for _, dir := range t.now.words {
		if err := t.stage.check(dir); err != nil {
			return err
		}
		if err := t.addCopy(&recipe.Copy{To: dir + "/"}, &Upload{}); err != nil {
			return err
		}
	}
	return nil
}
