package recipe

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

const (
	MaxSteps = 200
	MaxBytes = 1 << 20 // as JSON

	maxValueBytes     = 127 << 10
	maxVariablesBytes = 2 << 20
	maxSources        = 100
	maxStages         = 20
	maxCaches         = 20
)

// Upload names a file that was sent ahead of the build. "sha256:" and hex digits is its digest, which is checked.
// "key:" and hex digits is a name of the sender's choice.
type Upload string

var uploadForm = regexp.MustCompile(`^(sha256:[0-9a-f]{64}|key:[0-9a-f]{8,128})$`)

func (u Upload) Validate() error {
	if !uploadForm.MatchString(string(u)) {
		return invalid("%.100q cannot name an upload; use sha256: and the 64 hex digits of its digest", string(u))
	}
	return nil
}

// Digest returns the digest that the name promises, or "".
func (u Upload) Digest() string {
	if strings.HasPrefix(string(u), "sha256:") {
		return string(u)
	}
	return ""
}

func invalid(format string, args ...any) error { return fault.New(fault.Invalid, format, args...) }

// Validate returns a fault that names the first part which is wrong. The limits of Size are the API's to check.
func (r Recipe) Validate() error {
	switch text, _ := json.Marshal(r); {
	case len(text) > MaxBytes:
		return fault.New(fault.TooLarge, "the build's description has %d bytes, and may have %d; put long scripts into files and copy those", len(text), MaxBytes)
	case len(r.AllSteps()) > MaxSteps:
		return invalid("the build has %d steps, and may have %d", len(r.AllSteps()), MaxSteps)
	case len(r.Stages) > maxStages:
		return invalid("the build has %d earlier stages, and may have %d", len(r.Stages), maxStages)
	case !slices.Contains([]string{"", `\`, "`"}, r.Escape):
		return invalid("the escape character is %.10q, and must be a backslash or a backtick", r.Escape)
	case len(r.Egress.Headers) > 0:
		return invalid("a build's policy cannot have header rules; give it credentials")
	}
	return cmp.Or(r.validateStages(), r.Egress.Validate(), noNUL(slices.Concat(r.Entrypoint, r.Cmd)...),
		checkCommand("the start command", r.Start), checkCommand("the readiness check", r.Ready))
}

func (r Recipe) validateStages() error {
	earlier, number := map[string]bool{}, 0
	for i, stage := range r.AllStages() {
		for _, step := range stage.Steps {
			number++
			if err := step.validate(); err != nil {
				return invalid("step %d: %v", number, err)
			} else if c := step.Copy; c != nil && c.Stage != "" && !earlier[c.Stage] {
				return invalid("step %d: no earlier stage is named %.100q", number, c.Stage)
			}
		}
		if err := stage.Base.validate(); err != nil {
			return err
		}
		if i < len(r.Stages) && (stage.Name == "" || earlier[stage.Name] || stage.Base.Sandbox != "") {
			return invalid("stage %d needs a name of its own, and a base that is no sandbox", i+1)
		}
		earlier[stage.Name] = true
	}
	return nil
}

func count(given ...bool) int {
	return len(slices.DeleteFunc(given, func(is bool) bool { return !is }))
}

// InRegistry reports whether the base is pulled.
func (b Base) InRegistry() bool { return b.Image != "" && b.Image != Scratch }

func (b Base) validate() error {
	switch {
	case count(b.Image != "", b.Archive != "", b.Template != "", b.Sandbox != "") != 1:
		return invalid("a build starts from exactly one of an image, an archive, a template and a sandbox")
	case b.RegistrySecret != "" && !b.InRegistry():
		return invalid("a registry's secret needs an image in a registry as the base")
	case b.Archive != "":
		return b.Archive.Validate()
	}
	return nil
}

func (s Step) validate() error {
	switch {
	case count(s.Run != nil, s.Copy != nil, len(s.Env) > 0, len(s.Arg) > 0, s.WorkDir != "", s.User != nil) != 1:
		return invalid("a step has exactly one of run, copy, env, arg, workdir and user")
	case s.Run != nil && (s.Run.Shell == "") == (len(s.Run.Argv) == 0):
		return invalid("give its command either as a line of shell or as a program with arguments")
	case s.Run != nil:
		return cmp.Or(checkCommand("the command", s.Run.Command()), noNUL(s.Run.User), checkCaches(s.Run.Caches))
	case s.Copy != nil:
		return s.Copy.validate()
	case s.User != nil && s.User.Name == "":
		return invalid("name the user")
	case s.User != nil:
		return noNUL(s.User.Name)
	}
	for _, v := range slices.Concat(s.Env, s.Arg) {
		// A bad name is not shown, since it may be NAME=VALUE.
		if v.Name == "" || len(v.Name) > 255 || strings.ContainsAny(v.Name, "=\x00") {
			return invalid("the name of a variable has 1 to 255 bytes, and no '=' or NUL")
		}
		if err := noNUL(v.Value); err != nil {
			return err
		}
	}
	return noNUL(s.WorkDir)
}

func checkCaches(caches []Cache) error {
	if len(caches) > maxCaches {
		return invalid("a command may have %d caches", maxCaches)
	}
	for _, c := range caches {
		if c.Target == "" || min(c.UID, c.GID) < 0 || c.Mode&^fs.ModePerm != 0 || noNUL(c.Target) != nil {
			return invalid("a cache needs a target, a uid and gid that are not negative, and a mode of at most 0777")
		}
	}
	return nil
}

func (c Copy) validate() error {
	switch {
	case (c.Upload == "") == (c.Stage == ""):
		return invalid("a copy has exactly one of upload and stage")
	case c.Stage != "" && len(c.Sources) == 0:
		return invalid("say which of the stage's files are copied")
	case c.To == "":
		return invalid("say where the files go")
	case len(c.Sources) > maxSources:
		return invalid("a copy may have %d sources; use a pattern or a directory", maxSources)
	case slices.ContainsFunc(c.Sources, func(source string) bool { return len(source) > MaxPathBytes }):
		return invalid("a copy's source may have %d bytes", MaxPathBytes)
	case c.Mode != nil && *c.Mode&^fs.ModePerm != 0:
		return invalid("a copy's mode is at most 0777; set other bits with chmod in a later step")
	}
	if c.Stage != "" {
		return noNUL(append([]string{c.To, c.Owner}, c.Sources...)...)
	}
	for _, source := range c.Sources {
		if _, inside := partsOf(source); !inside {
			return invalid("the source %.100q is outside the uploaded files", source)
		}
	}
	return cmp.Or(c.Upload.Validate(), noNUL(c.To, c.Owner))
}

func checkCommand(what string, argv []string) error {
	if len(argv) > 0 && argv[0] == "" {
		return invalid("%s names no program", what)
	}
	return noNUL(argv...)
}

func noNUL(texts ...string) error {
	if strings.ContainsRune(strings.Join(texts, ""), 0) {
		return invalid("a command, a path or a value has a NUL in it")
	}
	return nil
}
