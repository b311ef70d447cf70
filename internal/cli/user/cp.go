package user

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/archive"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
)

// location is a path in a sandbox, or on this machine if id is empty.
type location struct{ id, path string }

// parseLocation reads ID:PATH as scp does: a colon after a slash, or after a drive letter, is part of a local name.
func parseLocation(text string) location {
	id, rest, found := strings.Cut(text, ":")
	if !found || id == "" || strings.ContainsAny(id, `/\.`) || filepath.VolumeName(text) != "" {
		return location{path: text}
	}
	return location{id, cmp.Or(rest, ".")}
}

// copyName is what a source is called inside a destination directory. "." means that only its content is copied.
func copyName(slashed string) string {
	if name := path.Base(slashed); name != ".." && name != "/" {
		return name
	}
	return "."
}

func userFlag(cmd *cobra.Command, user *string) {
	cmd.PersistentFlags().StringVarP(user, "user", "u", "", "the `user` who owns what is made, and in whose home relative paths start")
}

func Copy(a *cmdline.App) *cobra.Command {
	var user string
	cmd := &cobra.Command{
		Use:   "cp [flags] SOURCE... DESTINATION",
		Short: "Copy files and directories into or out of a sandbox",
		Long: `Copy files and directories into or out of a sandbox, as cp -R does. A path in a sandbox is ID:PATH,
and starts at the user's home unless it is absolute. "-" is standard input or output.

A source goes into a destination that is a directory, and otherwise takes its name. SOURCE/. copies
what is in a directory. Modes, times and symbolic links are kept; devices and setuid bits are not.`,
		Example: `  yurt cp main.py data $id:
  yurt cp ./project/. $id:/srv/app
  yurt cp $id:out/report.pdf .`,
		Args: cmdline.Takes("SOURCE", "DESTINATION..."),
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			sources, to := args[:len(args)-1], parseLocation(args[len(args)-1])
			for _, source := range sources {
				if (parseLocation(source).id == "") == (to.id == "") || source == "" || to.path == "" {
					return cmdline.Usagef("cannot copy %q to %q: exactly one of the two must be in a sandbox, as ID:PATH; write a local a:b as ./a:b", source, args[len(args)-1])
				}
			}
			if len(sources) > 1 && to.path != "-" {
				if err := (copier{a, c.Files(to.id, user)}).needDirectory(ctx, to); err != nil {
					return err
				}
			}
			return a.Each(sources, func(source string) error {
				from := parseLocation(source)
				id := from.id + to.id
				defer c.KeepAlive(ctx, id)()
				copier := copier{app: a, files: c.Files(id, user)}
				if from.id == "" {
					return copier.upload(ctx, from.path, to.path)
				}
				return copier.download(ctx, from.path, to.path)
			})
		}),
	}
	userFlag(cmd, &user)
	cmd.Flags().BoolP("recursive", "r", true, "directories are always copied")
	_ = cmd.Flags().MarkHidden("recursive") // it is there for fingers that know cp
	return cmd
}

type copier struct {
	app   *cmdline.App
	files client.Files
}

type kind int

const (
	kindMissing kind = iota
	kindFile
	kindDirectory
)

// checkCopy applies cp's rules to a source and a destination that is not a directory.
func checkCopy(source kind, to string, destination kind) error {
	wantsDirectory := strings.HasSuffix(filepath.ToSlash(to), "/")
	switch {
	case wantsDirectory && source != kindDirectory:
		return fmt.Errorf("%s is not a directory", to)
	case source == kindDirectory && destination == kindFile:
		return fmt.Errorf("cannot overwrite the file %s with a directory", to)
	}
	return nil
}

func (c copier) skipped(name string) {
	c.app.Warnf("skipped %q: it is not a file, a directory or a link", name)
}

func (c copier) remoteKind(ctx context.Context, name string) (kind, error) {
	info, err := c.files.Stat(ctx, name)
	switch {
	case client.Code(err) == model.CodeNotFound:
		return kindMissing, nil
	case info.Type == model.TypeDirectory:
		return kindDirectory, nil
	}
	return kindFile, err
}

func localKind(name string) (kind, error) {
	switch info, err := os.Stat(name); {
	case errors.Is(err, fs.ErrNotExist):
		return kindMissing, nil
	case err != nil || !info.IsDir():
		return kindFile, err
	}
	return kindDirectory, nil
}

func (c copier) needDirectory(ctx context.Context, to location) (err error) {
	var destination kind
	if to.id == "" {
		destination, err = localKind(to.path)
	} else {
		destination, err = c.remoteKind(ctx, to.path)
	}
	if err == nil && destination != kindDirectory {
		return fmt.Errorf("%s is not a directory, which several sources need", to.path)
	}
	return err
}

func (c copier) upload(ctx context.Context, from, to string) error {
	source, stream := kindFile, true
	if from != "-" {
		info, err := os.Stat(from)
		if err != nil {
			return err
		}
		if info.IsDir() {
			source = kindDirectory
		}
		stream = !info.IsDir() && !info.Mode().IsRegular()
	}
	destination, err := c.remoteKind(ctx, to)
	if err != nil {
		return err
	}
	dir, name := to, copyName(filepath.ToSlash(from))
	switch {
	case destination == kindDirectory && from == "-":
		return fmt.Errorf("%s is a directory; name the file that standard input goes to", to)
	case destination != kindDirectory:
		if err := checkCopy(source, to, destination); err != nil {
			return err
		}
		dir, name = path.Dir(path.Clean(to)), path.Base(to)
		if parent, err := c.remoteKind(ctx, dir); err != nil {
			return err
		} else if parent != kindDirectory {
			return fmt.Errorf("there is no directory %s in the sandbox; 'yurt file mkdir' makes one", dir)
		}
	}
	if stream { // a pipe has no size, which an archive would need
		return c.uploadStream(ctx, from, path.Join(dir, name))
	}
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(archive.Pack(writer, from, name, c.skipped)) }()
	return c.files.WriteArchive(ctx, dir, reader)
}

func (c copier) uploadStream(ctx context.Context, from, to string) error {
	if from == "-" {
		return c.files.Write(ctx, to, c.app.In)
	}
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	return c.files.Write(ctx, to, file)
}
