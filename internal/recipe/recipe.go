// Package recipe is the one description of a template's build. Dockerfiles, /v1 requests and
// E2B's template definitions are all turned into it. It does no I/O of its own.
package recipe

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
)

type Recipe struct {
	// Stages are built first, in order, only for the files that later steps copy from them.
	Stages []Stage `json:"stages,omitempty"`

	Base  Base   `json:"base"`
	Steps []Step `json:"steps,omitempty"`
	// Escape says how the steps' words are written. Words are the values of variables, directories, users, and
	// a copy's owner and destination; $NAME and ${NAME:-default} in them are expanded as the build goes.
	// With "\\" or "`" they are a Dockerfile's, with that escape character and with quotes.
	// With "" quotes and backslashes are text, and only \$ is an escape.
	Escape string `json:"escape,omitempty"`

	// Each of these is a program and its arguments. Nil keeps the base's, and empty removes it.
	// A new Entrypoint also removes the base's Cmd, and a new Start the base's Ready.
	Entrypoint []string `json:"entrypoint,omitzero"`
	Cmd        []string `json:"cmd,omitzero"`
	Start      []string `json:"start,omitzero"`
	Ready      []string `json:"ready,omitzero"`
	// NoSystemd keeps a template that has systemd from booting it.
	NoSystemd bool `json:"no_systemd,omitempty"`

	// Size is that of the build's sandboxes, and the default of the template's. A zero field is the base's, or the pool's.
	Size Size `json:"size,omitzero"`
	// Pool gives the build's sandboxes their placement and their widest policy. Empty is the tenant's default pool.
	Pool string `json:"pool,omitempty"`
	// Egress is the policy of the steps, of the pull of an image, and of Start and Ready. The template's sandboxes get none of it.
	Egress policy.Request `json:"egress,omitzero"`
	// Force runs every step, cached or not.
	Force bool `json:"force,omitempty"`
}

// Stage is a build whose result is not kept.
type Stage struct {
	Name  string `json:"name"`
	Base  Base   `json:"base"`
	Steps []Step `json:"steps,omitempty"`
}

// Without returns the stage with a step that does nothing in place of the one at i. The later steps keep their numbers, and get other keys.
func (s Stage) Without(i int) Stage {
	s.Steps = slices.Clone(s.Steps)
	s.Steps[i] = Step{Force: s.Steps[i].Force}
	return s
}

// AllStages returns the earlier stages, and last the one that becomes the template.
func (r Recipe) AllStages() []Stage {
	return append(slices.Clone(r.Stages), Stage{Base: r.Base, Steps: r.Steps})
}

// AllSteps returns the steps of all stages, in the order in which they are numbered.
func (r Recipe) AllSteps() (steps []Step) {
	for _, stage := range r.AllStages() {
		steps = append(steps, stage.Steps...)
	}
	return steps
}

// Only returns the recipe that builds one stage and no other.
func (r Recipe) Only(stage Stage) Recipe {
	r.Stages, r.Base, r.Steps = nil, stage.Base, stage.Steps
	return r
}

type Size struct {
	VCPUs     int `json:"vcpus,omitempty"`
	MemoryMiB int `json:"memory_mib,omitempty"`
	DiskMiB   int `json:"disk_mib,omitempty"`
}

// Base is what a build starts from: one of Image, Archive, Template and Sandbox.
type Base struct {
	// Image is in a registry, or is Scratch. RegistrySecret names the secret to log in with.
	Image          string `json:"image,omitempty"`
	RegistrySecret string `json:"registry_secret,omitempty"`
	// Archive is an upload that `docker save` wrote, or an OCI layout.
	Archive Upload `json:"archive,omitempty"`
	// Template is a built-in one, NAME[:TAG], or a build's id.
	Template string `json:"template,omitempty"`
	// Sandbox is a running one. Its files are taken, and not its processes or the environment of its create.
	Sandbox string `json:"sandbox,omitempty"`
}

// BaseOf returns an image as a base, or the built-in template that stands in for it.
func BaseOf(image string) Base {
	if interpreter.IsImage(image) {
		return Base{Template: interpreter.Template}
	}
	return Base{Image: image}
}

// Scratch names the image that has no files.
const Scratch = "scratch"

// Step has exactly one of Run, Copy, Env, Arg, WorkDir and User.
type Step struct {
	Run  *Run  `json:"run,omitempty"`
	Copy *Copy `json:"copy,omitempty"`
	// Env sets variables for later steps and for the template. All values see the variables as they were before the step.
	Env []Variable `json:"env,omitempty"`
	// Arg sets variables for later steps alone. Env wins over it.
	Arg []Variable `json:"arg,omitempty"`
	// WorkDir is made if it is missing. A relative one starts at the one before.
	WorkDir string `json:"workdir,omitempty"`
	User    *User  `json:"user,omitempty"`

	// Text is how logs and errors name the step, such as "line 4: RUN make". It is no part of the cache key.
	Text string `json:"text,omitempty"`
	// Force runs this step and all after it, cached or not.
	Force bool `json:"force,omitempty"`
}

// Run is a command, which must exit with 0. It has either Shell, for /bin/sh -c, or Argv.
type Run struct {
	Shell string   `json:"shell,omitempty"`
	Argv  []string `json:"argv,omitempty"`
	// User runs this one command in place of the current user.
	User string `json:"user,omitempty"`
	// Caches are in place only while it runs.
	Caches []Cache `json:"caches,omitempty"`
	// Optional lets the build go on if the command fails, with the files as they were before it. Each build tries it again.
	Optional bool `json:"optional,omitempty"`
}

// Cache is a directory that the steps of a stage share, and that is no part of the result.
type Cache struct {
	// Target is a word for where the command finds it. What is there already is hidden meanwhile.
	Target string `json:"target"`
	// ID tells which caches are the same. It is the target by default.
	ID string `json:"id,omitempty"`
	// UID, GID and Mode are those of a new one. Mode is 0755 by default.
	UID  int         `json:"uid,omitempty"`
	GID  int         `json:"gid,omitempty"`
	Mode fs.FileMode `json:"mode,omitempty"`
}

func (r Run) Command() []string {
	if r.Shell != "" {
		return Shell(r.Shell)
	}
	return r.Argv
}

func Shell(line string) []string { return []string{"/bin/sh", "-c", line} }

// Copy puts files into the guest, by Docker's rules.
type Copy struct {
	// The files are in Upload, a tar archive, gzipped or not; or in the earlier stage named Stage, whose owners and modes they keep.
	Upload Upload `json:"upload,omitempty"`
	Stage  string `json:"stage,omitempty"`
	// Sources are paths in it, or patterns of path.Match. None means all of it. Of a directory the content is copied.
	// A pattern ends before its first part that has "**" or "{", and so names a directory.
	Sources []string `json:"sources,omitempty"`
	// To is a directory if it ends in a slash or is one already, or if a directory is copied. Otherwise it is
	// the name of the one file. A relative path starts at the working directory.
	To string `json:"to"`
	// Owner is USER or USER:GROUP. Without it the files are root's, or with AsUser the current user's.
	Owner  string `json:"owner,omitempty"`
	AsUser bool   `json:"as_user,omitempty"`
	// Mode replaces the permission bits of all that is copied.
	Mode *fs.FileMode `json:"mode,omitempty"`
}

// Variable is a name, and a word for its value.
type Variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Literal takes the value as it is, such as one from --build-arg.
	Literal bool `json:"literal,omitempty"`
}

// User runs the later steps, and is the template's default user.
type User struct {
	// Name is a name or a number, with or without ":GROUP".
	Name string `json:"name"`
	// Create adds the account if it is missing, with a home and the right to sudo, as E2B does.
	Create bool `json:"create,omitempty"`
}

// String names the step in one short line.
func (s Step) String() string {
	text := s.Text
	switch {
	case text != "":
	case s.Run != nil:
		text = "RUN " + cmp.Or(s.Run.Shell, strings.Join(s.Run.Argv, " "))
	case s.Copy != nil:
		text = fmt.Sprintf("COPY %s %s", cmp.Or(strings.Join(s.Copy.Sources, " "), "."), s.Copy.To)
	case s.Env != nil:
		text = "ENV " + namesOf(s.Env)
	case s.Arg != nil:
		text = "ARG " + namesOf(s.Arg)
	case s.User != nil:
		text = "USER " + s.User.Name
	case s.WorkDir != "":
		text = "WORKDIR " + s.WorkDir
	}
	const most = 200
	if line := []rune(strings.Join(strings.Fields(text), " ")); len(line) > most {
		return string(line[:most]) + "..."
	}
	return strings.Join(strings.Fields(text), " ")
}

func namesOf(variables []Variable) string {
	names := make([]string, len(variables))
	for i, v := range variables {
		names[i] = v.Name
	}
	return strings.Join(names, " ")
}

func (r Recipe) Uploads() (uploads []Upload) {
	for _, stage := range r.AllStages() {
		if stage.Base.Archive != "" {
			uploads = append(uploads, stage.Base.Archive)
		}
	}
	for _, step := range r.AllSteps() {
		if step.Copy != nil && step.Copy.Upload != "" {
			uploads = append(uploads, step.Copy.Upload)
		}
	}
	return uploads
}

// keyVersion changes whenever the same step would make other files, as it may under another agent: a cached step keeps the one that ran it.
const keyVersion = 2

// Keys returns the cache key of each step. It covers the step, all steps before it, the egress policy, and
// origin, which must tell apart all else that a step can see: the base's content, the size and whose secrets it has.
// digests gives each upload's real digest, since a name may have been given to other files.
func (r Recipe) Keys(origin any, digests map[Upload]string) []string {
	key := hash(keyVersion, origin, r.Escape, r.Egress)
	keys := make([]string, len(r.Steps))
	for i, step := range r.Steps {
		step.Text, step.Force = "", false
		if step.Copy != nil {
			step.Copy = new(*step.Copy)
			step.Copy.Upload = Upload(digests[step.Copy.Upload])
		}
		key = hash(key, step)
		keys[i] = key
	}
	return keys
}

// Cacheable is the number of steps, from the first, that may come from the cache.
func (r Recipe) Cacheable() int {
	if r.Force {
		return 0
	}
	if forced := slices.IndexFunc(r.Steps, func(s Step) bool { return s.Force }); forced >= 0 {
		return forced
	}
	return len(r.Steps)
}

func hash(parts ...any) string {
	text, err := json.Marshal(parts)
	if err != nil {
		panic(err) // the caller's origin is not plain data
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

// Recast copies between a Recipe and its public form, which has the same JSON but for the size, the pool, the policy and Force.
func Recast[To any](from any) (to To, _ error) {
	text, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(text, &to)
	}
	if err != nil {
		return to, invalid("the recipe is malformed: %.200s", err)
	}
	return to, nil
}
