package build

import (
	"cmp"
	"context"
	"io"
	"path"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/recipe"
)

// superuser is a number, since an image need have no /etc/passwd.
const superuser = "0"

// stepRunner does steps in one guest, with nothing but its agent.
type stepRunner struct {
	*recipe.State
	guest  *envd.Client
	open   func(context.Context, recipe.Upload) io.Reader
	output func() io.WriteCloser
}

// do reports whether it changed the guest. Of a step that the guest has already done, it only takes the settings.
func (w *stepRunner) do(ctx context.Context, step recipe.Step, done bool) (changed bool, err error) {
	switch {
	case step.WorkDir != "":
		if w.WorkDir, err = w.place(ctx, step.WorkDir); err != nil || done {
			return false, err
		}
		if isDir, err := w.isDir(ctx, w.WorkDir); isDir || err != nil {
			return false, err
		}
		return true, w.makeDir(ctx, w.User, w.WorkDir)
	case step.User != nil:
		if w.User, err = w.Expand(step.User.Name); err == nil && w.User == "" {
			err = fault.Invalidf("the user's name is empty once its variables are expanded")
		}
		if err != nil || done || !step.User.Create {
			return false, err
		}
		return w.addUser(ctx, w.User)
	case step.Run == nil && step.Copy == nil:
		return false, w.Set(step)
	case done:
		return false, nil
	case step.Run != nil:
		return true, w.withCaches(ctx, step.Run.Caches, func() error { return w.run(ctx, *step.Run) })
	}
	return true, w.copy(ctx, *step.Copy)
}

// place expands a path and makes it absolute. Where no working directory is set, commands begin at the user's home.
func (w *stepRunner) place(ctx context.Context, word string) (string, error) {
	name, err := w.Expand(word)
	if err != nil || path.IsAbs(name) {
		return path.Clean(name), err
	}
	if w.WorkDir != "" {
		return path.Join(w.WorkDir, name), nil
	}
	home, err := w.guest.Stat(ctx, w.User, "~")
	if fault.CodeOf(err) == fault.NotFound {
		err = nil
	}
	return path.Join("/", home.Path, name), err
}

func (w *stepRunner) isDir(ctx context.Context, name string) (bool, error) {
	entry, err := w.guest.Stat(ctx, superuser, name)
	if fault.CodeOf(err) == fault.NotFound {
		return false, nil
	}
	return entry.Type == envd.Directory, err
}

func (w *stepRunner) run(ctx context.Context, run recipe.Run) error {
	user, err := w.Expand(run.User)
	if err != nil {
		return err
	}
	argv := run.Command()
	process, err := w.guest.Start(ctx, envd.Command{Program: argv[0], Args: argv[1:], Env: w.Environment(), Dir: w.WorkDir, User: cmp.Or(user, w.User)})
	if err != nil {
		return err
	}
	stdout, stderr := w.output(), w.output()
	defer stderr.Close()
	defer stdout.Close()
	switch exit, err := process.Wait(stdout, stderr); {
	case err == nil && exit.OOM:
		return fault.Invalidf("it ran out of memory, and exited with status %d; give the build more", exit.Code)
	case err == nil && exit.Code != 0:
		return fault.Invalidf("it exited with status %d", exit.Code)
	default:
		return err
	}
}

func (w *stepRunner) copy(ctx context.Context, c recipe.Copy) error {
	owner, err := w.Expand(c.Owner)
	if err != nil {
		return err
	}
	guest := w.guest
	if c.Stage != "" && owner == "" && !c.AsUser {
		guest = guest.Exact()
	}
	if _, err := strconv.Atoi(owner); err == nil {
		owner += ":" + owner // as Docker has it
	} else if owner == "" && c.AsUser {
		owner = w.User
	} else if owner == "" {
		owner = superuser
	}
	to, err := w.place(ctx, c.To)
	if err != nil {
		return err
	}
	isDir, err := w.isDir(ctx, to)
	if err != nil {
		return err
	}
	written, _ := w.Expand(c.To) // place has just done so
	layout, err := c.Lay(w.open(ctx, c.Upload), to, isDir || strings.HasSuffix(written, "/") || path.Base(written) == ".")
	if err != nil {
		return err
	}
	return pipe(func(archive io.Writer) error { return layout.Rewrite(archive, w.open(ctx, c.Upload)) },
		func(archive io.Reader) error { return guest.WriteArchive(ctx, owner, layout.Dir, archive) })
}

// pipe has read take what write gives. If both fail, the writer's error counts where it is one for the user.
func pipe(write func(io.Writer) error, read func(io.Reader) error) error {
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(writer)
		written <- err
		writer.CloseWithError(err)
	}()
	err := read(reader)
	reader.Close()
	if cause := <-written; fault.CodeOf(cause) != fault.Internal {
		return cmp.Or(cause, err)
	}
	return err
}
