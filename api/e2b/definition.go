package e2b

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/vault"
)

// definition is a template as E2B's SDKs describe it.
type definition struct {
	FromImage    string    `json:"fromImage"`
	FromTemplate string    `json:"fromTemplate"`
	Registry     *registry `json:"fromImageRegistry"`
	Force        bool      `json:"force"`
	Steps        []step    `json:"steps"`
	StartCmd     string    `json:"startCmd"`
	ReadyCmd     string    `json:"readyCmd"`
}

type registry struct {
	Type           string `json:"type"`
	Username       string `json:"username"`
	Password       string `json:"password"`
	ServiceAccount string `json:"serviceAccountJson"`
}

type step struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	FilesHash string   `json:"filesHash"`
	Force     bool     `json:"force"`
}

// defaultImage is the SDKs' default base, which yurt's template "base" stands in for.
var defaultImage = regexp.MustCompile(`^(docker\.io/)?e2bdev/base(:latest)?$`)

// loginShell is how the SDKs run a command. A guest that has no bash uses its sh.
func loginShell(line string) []string { return []string{"/bin/bash", "-l", "-c", line} }

// uploadOf names the files of a COPY. The SDK's hash covers them, and is not their archive's digest.
func uploadOf(filesHash string) (recipe.Upload, error) {
	upload := recipe.Upload("key:" + filesHash)
	if upload.Validate() != nil {
		return "", fault.New(fault.Invalid, "%.100q is not a hash of files, in lower-case hex", filesHash)
	}
	return upload, nil
}

func (d definition) recipe(c call) (recipe.Recipe, error) {
	r := recipe.Recipe{Base: recipe.Base{Image: d.FromImage, Template: c.baseRef(d.FromTemplate)}, Force: d.Force}
	switch {
	case (d.FromImage == "") == (d.FromTemplate == ""):
		return r, fault.New(fault.Invalid, "give exactly one of fromImage and fromTemplate")
	case defaultImage.MatchString(d.FromImage) && d.Registry == nil:
		r.Base = recipe.Base{Template: "base"}
	case d.FromImage != "" && d.Registry == nil:
		r.Base = recipe.BaseOf(d.FromImage)
	}
	for i, s := range d.Steps {
		translated, err := s.translate()
		if err != nil {
			return r, fault.New(fault.CodeOf(err), "step %d: %v", i+1, err)
		}
		translated.Force = s.Force
		r.Steps = append(r.Steps, translated)
	}
	if r.Base.Image != "" {
		r.Steps = slices.Concat(beforeSteps, r.Steps, afterSteps)
	}
	if d.StartCmd != "" {
		r.Start = loginShell(d.StartCmd)
	}
	if d.ReadyCmd != "" {
		r.Ready = loginShell(d.ReadyCmd)
	}
	return r, nil
}

func (s step) translate() (recipe.Step, error) {
	arg := append(slices.Clone(s.Args), "", "", "", "")
	takes := func(least, most int) error {
		if len(s.Args) < least || len(s.Args) > most || slices.Contains(arg[:least], "") {
			return fault.New(fault.Invalid, "%s has an empty argument, or the wrong number of them", s.Type)
		}
		return nil
	}
	switch strings.ToUpper(s.Type) {
	case "RUN":
		return recipe.Step{Run: &recipe.Run{Argv: loginShell(arg[0]), User: arg[1]}, Text: "RUN " + arg[0]}, takes(1, 2)
	case "COPY":
		upload, err := uploadOf(s.FilesHash)
		mode, modeErr := parseMode(arg[3])
		files := &recipe.Copy{Upload: upload, Sources: arg[:1], To: arg[1], Owner: arg[2], AsUser: true, Mode: mode}
		return recipe.Step{Copy: files}, cmp.Or(takes(2, 4), err, modeErr)
	case "ENV":
		var variables []recipe.Variable
		for i := 0; i < len(s.Args); i += 2 {
			variables = append(variables, recipe.Variable{Name: arg[i], Value: arg[i+1]})
		}
		return recipe.Step{Env: variables}, takes(1, len(s.Args)/2*2)
	case "WORKDIR":
		return recipe.Step{WorkDir: arg[0]}, takes(1, 1)
	case "USER":
		return recipe.Step{User: &recipe.User{Name: arg[0], Create: true}}, takes(1, 1)
	}
	return recipe.Step{}, fault.New(fault.Unsupported, "the type %.50q; there are RUN, COPY, ENV, WORKDIR and USER", s.Type)
}

func parseMode(octal string) (mode *fs.FileMode, _ error) {
	if octal != "" {
		bits, err := strconv.ParseUint(octal, 8, 12)
		if err != nil {
			return nil, fault.New(fault.Invalid, "%.20q is not a mode such as 0755", octal)
		}
		mode = new(fs.FileMode(bits))
	}
	return mode, nil
}

func (r *registry) login() (login *build.RegistryLogin, _ error) {
	switch {
	case r == nil:
	case r.Type == "registry":
		login = &build.RegistryLogin{User: r.Username, Password: vault.Value(r.Password)}
	case r.Type == "gcp":
		var key bytes.Buffer // on one line, as a header's value must be
		if json.Compact(&key, []byte(r.ServiceAccount)) != nil {
			return nil, fault.New(fault.Invalid, "the service account is not JSON")
		}
		login = &build.RegistryLogin{User: "_json_key", Password: vault.Value(key.String())}
	case r.Type == "aws":
		return nil, unsupported("AWS keys for a registry; give from_image the user AWS, and the password that `aws ecr get-login-password` prints")
	default:
		return nil, unsupported("this type of login to a registry")
	}
	return login, nil
}
