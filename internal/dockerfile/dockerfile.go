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
	// global holds the arguments before FROM, and stage the variables after it.
	global, stage *scope
	context       *buildContext
	now           instruction
}

// instruction is one of the Dockerfile's, with its lines joined.
type instruction struct {
	*parser.Node
	name  string
	words []string
	flags map[string]string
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
		if err := t.translate(node); err != nil {
			code, message := fault.Invalid, err.Error() // the files are the user's own, so their errors may be shown
			if known, ok := errors.AsType[*fault.Error](err); ok {
				code = known.Code
			}
			return nil, fault.New(code, "Dockerfile line %d: %s", node.StartLine, message)
		}
	}
	if t.stage == nil {
		return nil, invalid("the Dockerfile has no FROM; begin it with one, such as FROM debian:13")
	}
	for _, name := range slices.Sorted(maps.Keys(options.Args)) {
		if !t.global.declared[name] && !t.stage.declared[name] {
			return nil, invalid("the build argument %.100q is not used; add ARG %[1]s to the Dockerfile, or leave it out", name)
		}
	}
	if err := t.Recipe.Validate(); err != nil {
		return nil, err
	}
	return &t.Plan, nil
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
	"FROM":       {(*translator).from, []string{"--platform"}},
	"RUN":        {(*translator).run, nil},
	"COPY":       {(*translator).copy, []string{"--chown", "--chmod"}},
	"ADD":        {(*translator).copy, []string{"--chown", "--chmod"}},
	"ENV":        {(*translator).env, nil},
	"ARG":        {(*translator).arg, nil},
	"WORKDIR":    {(*translator).workDir, nil},
	"USER":       {(*translator).user, nil},
	"CMD":        {(*translator).cmd, nil},
	"ENTRYPOINT": {(*translator).entrypoint, nil},
	"LABEL":      {(*translator).metadata, nil},
	"MAINTAINER": {(*translator).metadata, nil},
	"EXPOSE":     {(*translator).metadata, nil},
}

// instead says what to do without a part of Docker's language.
var instead = map[string]string{
	"HEALTHCHECK": "give the template a readiness check",
	"ONBUILD":     "put the instruction into the Dockerfile that builds on this template",
	"SHELL":       `name the shell in each command, as in RUN ["bash", "-c", "..."]`,
	"STOPSIGNAL":  "set kill_signal in the job",
	"VOLUME":      "remove it, since all of a sandbox's files are on its own disk",
	"--from":      "a build has one stage, so build that image elsewhere and name it in FROM",
	"--mount":     "remove it: steps are cached whole, and the build's credentials are injected into its requests",
	"--network":   "give the build an egress policy",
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
	t.Recipe.Steps = append(t.Recipe.Steps, step)
}

func (t *translator) notice(format string, args ...any) {
	t.Notices = append(t.Notices, fmt.Sprintf("Dockerfile line %d: ", t.now.StartLine)+fmt.Sprintf(format, args...))
}

func (t *translator) metadata() error {
	t.notice("%s has no effect on a template", t.now.name)
	return nil
}

func (t *translator) from() error {
	words := t.now.words
	switch {
	case t.stage != nil:
		return unsupported("a second FROM is not supported; %s", instead["--from"])
	case len(words) != 1 && (len(words) != 3 || !strings.EqualFold(words[1], "AS")):
		return invalid("write FROM IMAGE, or FROM IMAGE AS NAME")
	}
	image, imageErr := t.global.expand(words[0])
	platform, platformErr := t.global.expand(t.now.flags["--platform"])
	switch err := errors.Join(imageErr, platformErr); {
	case err != nil:
		return err
	case image == "":
		return invalid("FROM %.100s names no image; give the argument a value", words[0])
	case image == "scratch":
		return unsupported("FROM scratch is not supported; build that image elsewhere, and name it or its archive")
	case !slices.Contains([]string{"", "linux", "amd64", "linux/amd64", "linux/amd64/v1", "linux/x86_64"}, strings.ToLower(platform)):
		return unsupported("FROM --platform=%.40s is not supported; sandboxes run linux/amd64", platform)
	}
	t.Recipe.Base.Image, t.stage = image, t.global.newStage()
	return nil
}

func (t *translator) workDir() error {
	t.add(recipe.Step{WorkDir: t.now.words[0]})
	return t.stage.check(t.now.words[0])
}

func (t *translator) user() error {
	t.add(recipe.Step{User: &recipe.User{Name: t.now.words[0]}})
	return t.stage.check(t.now.words[0])
}
