package user

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/dockerfile"
	"github.com/yurt-sandbox/yurt/internal/image/reference"
	"github.com/yurt-sandbox/yurt/internal/recipe"
)

// buildSource is what the command line says that a template is made of.
type buildSource struct {
	dir, file    string
	args         map[string]string
	base         recipe.Base
	archive      string
	secret       string
	start, ready []string
	noSystemd    bool
}

// buildUpload is a file that a recipe names.
type buildUpload struct {
	name    recipe.Upload
	purpose string
	size    int64
	open    func() (io.ReadCloser, error)
}

func sourceFlags(a *cmdline.App, cmd *cobra.Command, s *buildSource) {
	flags := cmd.Flags()
	flags.VarP(cmdline.TextFlag("path", &s.file), "file", "f", "the Dockerfile, or - for standard input (default: DIR/Dockerfile)")
	flags.Var(pairFlag(&s.args, a.Getenv), "build-arg", "set an ARG; a KEY alone copies your variable (repeatable)")
	flags.Var(cmdline.TextFlag("ref", &s.base.Image), "image", "start from this image in a registry")
	flags.Var(cmdline.TextFlag("file", &s.archive), "archive", "start from this image archive: from 'docker save', or an OCI layout")
	flags.Var(cmdline.TextFlag("template", &s.base.Template), "from", "start from this template")
	flags.Var(cmdline.TextFlag("id", &s.base.Sandbox), "sandbox", "start from the files of this running sandbox")
	flags.Var(cmdline.TextFlag("name", &s.secret), "registry-secret", "log in to the image's registry with this secret")
	flags.Var(shellFlag(&s.start), "start", "have this running in each new sandbox; '' removes the base's")
	flags.Var(shellFlag(&s.ready), "ready", "after --start, wait until this succeeds; '' removes the base's")
	flags.BoolVar(&s.noSystemd, "no-systemd", false, "do not boot systemd, though the template has it")
}

// shellFlag takes a line of shell, or as a Dockerfile does a JSON array, which needs no shell.
func shellFlag(argv *[]string) cmdline.Flag {
	return cmdline.FuncFlag("command", func(text string) error {
		if !utf8.ValidString(text) {
			return errNotUTF8
		}
		if text == "" {
			*argv = []string{}
		} else if !strings.HasPrefix(text, "[") || json.Unmarshal([]byte(text), argv) != nil {
			*argv = recipe.Shell(text)
		}
		return nil
	})
}

func (s buildSource) check() (hasBase, hasDockerfile bool, _ error) {
	bases := len(slices.DeleteFunc([]string{s.base.Image, s.archive, s.base.Template, s.base.Sandbox}, func(given string) bool { return given == "" }))
	hasBase, hasDockerfile = bases > 0, bases == 0 || s.dir != "" || s.file != ""
	switch {
	case bases > 1:
		return false, false, cmdline.Usagef("give at most one of --image, --archive, --from and --sandbox")
	case s.secret != "" && hasBase && s.base.Image == "":
		return false, false, cmdline.Usagef("--registry-secret needs an image in a registry: --image, or a Dockerfile's FROM")
	case s.args != nil && !hasDockerfile:
		return false, false, cmdline.Usagef("--build-arg needs a Dockerfile; give DIR or --file")
	}
	return hasBase, hasDockerfile, nil
}

// planBuild reads all that is on this machine, so that a mistake in it is found before any request.
func planBuild(a *cmdline.App, s buildSource) (r recipe.Recipe, uploads []buildUpload, _ error) {
	hasBase, hasDockerfile, err := s.check()
	if err == nil && hasDockerfile {
		r, uploads, err = readDockerfile(a, s)
	}
	if err != nil {
		return r, nil, err
	}
	if s.archive != "" {
		archive, err := archiveUpload(s.archive)
		if err != nil {
			return r, nil, err
		}
		s.base.Archive, uploads = archive.name, append(uploads, archive)
	}
	if hasBase {
		r.Base = s.base
	}
	r.Start, r.Ready, r.NoSystemd = s.start, s.ready, s.noSystemd
	logIn(&r, s.secret)
	return r, uploads, r.Validate()
}

// logIn gives the secret to the last base that is pulled, and to the others from its registry. No other would accept it.
func logIn(r *recipe.Recipe, secret string) {
	bases := []*recipe.Base{&r.Base}
	for i := range slices.Backward(r.Stages) {
		bases = append(bases, &r.Stages[i].Base)
	}
	last := bases[max(0, slices.IndexFunc(bases, (*recipe.Base).InRegistry))]
	host, _ := reference.Registry(last.Image) // the API refuses a malformed name
	for _, base := range bases {
		if other, _ := reference.Registry(base.Image); base == last || base.InRegistry() && other == host {
			base.RegistrySecret = secret
		}
	}
}

func readDockerfile(a *cmdline.App, s buildSource) (_ recipe.Recipe, uploads []buildUpload, _ error) {
	options := dockerfile.Options{Context: cmp.Or(s.dir, "."), Args: s.args}
	if info, err := os.Stat(options.Context); err != nil || !info.IsDir() {
		return recipe.Recipe{}, nil, cmp.Or(err, cmdline.Usagef("%s is not a directory; name a Dockerfile with --file", s.dir))
	}
	text := a.In
	if s.file != "-" {
		options.Path = cmp.Or(s.file, filepath.Join(options.Context, "Dockerfile"))
		file, err := os.Open(options.Path)
		if errors.Is(err, fs.ErrNotExist) && s.file == "" {
			err = cmdline.Usagef("there is no %s; give DIR or --file, or one of --image, --archive, --from and --sandbox", options.Path)
		}
		if err != nil {
			return recipe.Recipe{}, nil, err
		}
		defer file.Close()
		text = file
	}
	plan, err := dockerfile.Parse(text, options)
	if err != nil {
		return recipe.Recipe{}, nil, err
	}
	for _, notice := range plan.Notices {
		a.Warnf("%s", notice)
	}
	for _, step := range plan.Recipe.AllSteps() {
		if step.Copy != nil && step.Copy.Upload != "" {
			files := plan.Uploads[step.Copy.Upload]
			uploads = append(uploads, buildUpload{step.Copy.Upload, step.String(), files.Size, func() (io.ReadCloser, error) { return files.Open(), nil }})
		}
	}
	return plan.Recipe, uploads, nil
}

func archiveUpload(path string) (buildUpload, error) {
	// The file is read twice, for its digest and to be sent, so it must be a regular one.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return buildUpload{}, cmp.Or(err, cmdline.Usagef("--archive takes a tar file, and %s is not a regular file", path))
	}
	open := func() (io.ReadCloser, error) { return os.Open(path) }
	file, err := open()
	if err != nil {
		return buildUpload{}, err
	}
	defer file.Close()
	digest := sha256.New()
	size, err := io.Copy(digest, file)
	return buildUpload{recipe.Upload(fmt.Sprintf("sha256:%x", digest.Sum(nil))), path, size, open}, err
}
