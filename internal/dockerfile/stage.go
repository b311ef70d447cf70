package dockerfile

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/recipe"
)

// stage is a FROM and the instructions after it.
type stage struct {
	recipe.Stage
	*scope
	// number is its place among the FROMs. It is empty for the image of a COPY --from.
	number          string
	shell           []string // nil is /bin/sh -c
	entrypoint, cmd []string
	// runAs is the image's user, until a USER, where a template with another stands in for the image.
	runAs string
	// ownCmd is false while cmd is an earlier stage's, which an ENTRYPOINT removes.
	ownCmd bool
	// err is its first mistake. As with Docker, that counts only if the stage is needed.
	err error
}

func (t *translator) from() error {
	words := t.now.words
	if len(words) != 1 && (len(words) != 3 || !strings.EqualFold(words[1], "AS")) {
		return invalid("write FROM IMAGE, or FROM IMAGE AS NAME")
	}
	image, imageErr := t.global.expand(words[0])
	platform, platformErr := t.global.expand(t.now.flags["--platform"])
	switch err := errors.Join(imageErr, platformErr); {
	case err != nil:
		return err
	case image == "":
		return invalid("FROM %.100s names no image; give the argument a value", words[0])
	case !slices.Contains([]string{"", "linux", "amd64", "linux/amd64", "linux/amd64/v1", "linux/x86_64"}, strings.ToLower(platform)):
		return unsupported("FROM --platform=%.40s is not supported; sandboxes run linux/amd64", platform)
	}
	next := t.stageOfImage(image)
	if parent := t.find(image); parent != nil {
		next = parent.child()
	}
	number := 0
	if t.stage != nil {
		number, _ = strconv.Atoi(t.stage.number)
		number++
	}
	if next.number, next.Name = strconv.Itoa(number), strconv.Itoa(number); len(words) == 3 {
		next.Name = strings.ToLower(words[2])
	}
	if t.find(next.Name) != nil {
		return invalid("there is a stage named %.100q already", next.Name)
	}
	t.stage, t.stages = next, append(t.stages, next)
	return nil
}

func (t *translator) stageOfImage(image string) *stage {
	s := &stage{Stage: recipe.Stage{Base: recipe.BaseOf(image)}, scope: t.global.newStage()}
	if s.Base.Template != "" {
		s.runAs = "root" // as in the image that it stands in for
	}
	return s
}

// child returns a stage that goes on where s ends. It repeats the steps of s, which the cache has once either has run them.
func (s *stage) child() *stage {
	child, variables := *s, *s.scope
	variables.args, variables.env, variables.declared = maps.Clone(s.args), maps.Clone(s.env), maps.Clone(s.declared)
	child.Steps, child.scope, child.ownCmd = slices.Clone(s.Steps), &variables, false
	return &child
}

// find returns the stage with a name or a number, or nil.
func (t *translator) find(name string) *stage {
	for _, s := range t.stages {
		if s.number != "" && (s.Name == strings.ToLower(name) || s.number == name) {
			return s
		}
	}
	return nil
}

// source returns the name of the stage that a COPY --from reads, and adds one for an image.
func (t *translator) source(from string) (string, error) {
	if found := t.find(from); found == t.stage {
		return "", invalid("a stage cannot copy from itself")
	} else if found != nil {
		return found.Name, nil
	}
	if _, err := strconv.Atoi(from); err == nil || strings.Contains(from, "$") {
		return "", invalid("--from=%.100s names no earlier stage and no image; for a variable, name a stage with FROM $IMAGE AS NAME", from)
	}
	image := t.stageOfImage(from)
	image.Name = "image " + from
	if !slices.ContainsFunc(t.stages, func(s *stage) bool { return s.Name == image.Name }) {
		t.stages = slices.Insert(t.stages, 0, image)
	}
	return image.Name, nil
}

// gather puts the last stage into the recipe, with the earlier ones that it needs.
func (t *translator) gather() (err error) {
	needed := map[string]bool{t.stage.Name: true}
	for _, s := range slices.Backward(t.stages) {
		if !needed[s.Name] {
			continue
		}
		for _, step := range s.Steps {
			if step.Copy != nil {
				needed[step.Copy.Stage] = true
			}
		}
		if err = cmp.Or(s.err, err); s != t.stage {
			t.Recipe.Stages = slices.Insert(t.Recipe.Stages, 0, s.Stage)
		}
	}
	t.Recipe.Base, t.Recipe.Steps, t.Recipe.Entrypoint, t.Recipe.Cmd = t.stage.Base, t.stage.Steps, t.stage.entrypoint, t.stage.cmd
	return err
}
