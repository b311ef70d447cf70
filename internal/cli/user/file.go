package user

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

type fileVerbs struct {
	app  *cmdline.App
	user string
}

func File(a *cmdline.App) *cobra.Command {
	v := &fileVerbs{app: a}
	cmd := &cobra.Command{
		Use:   "file",
		Short: "List, move, remove, watch and share a sandbox's files",
		Long:  "List, move, remove, watch and share a sandbox's files. To read or write one, use 'yurt cp'.",
	}
	userFlag(cmd, &v.user)
	cmd.AddCommand(v.list(), v.stat(), v.mkdir(), v.move(), v.remove(), v.watch(), v.url())
	return cmd
}

// at makes the body of a verb whose first argument is ID:PATH.
func (v *fileVerbs) at(run func(ctx context.Context, files client.Files, at location, rest []string) error) func(*cobra.Command, []string) error {
	return v.app.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
		at := parseLocation(args[0])
		if at.id == "" {
			return cmdline.Usagef("%q is not ID:PATH", args[0])
		}
		return run(ctx, c.Files(at.id, v.user), at, args[1:])
	})
}

// fileRows names files relative to dir.
func fileRows(dir string, files ...model.File) [][]string {
	rows := [][]string{{"MODE", "OWNER", "GROUP", "SIZE", "MODIFIED", "NAME"}}
	for _, f := range files {
		name := strings.TrimPrefix(f.Path, dir)
		switch {
		case f.LinkTarget != "":
			name += " -> " + f.LinkTarget
		case f.Type == model.TypeDirectory && name != "/":
			name += "/"
		}
		rows = append(rows, []string{f.Mode, f.Owner, f.Group, strconv.FormatInt(f.Size, 10), format.Time(f.ModifiedAt), name})
	}
	return rows
}

func (v *fileVerbs) list() *cobra.Command {
	var depth int
	cmd := &cobra.Command{
		Use:     "list [flags] ID:PATH",
		Aliases: []string{"ls"},
		Short:   "List a directory",
		RunE: v.at(func(ctx context.Context, files client.Files, at location, _ []string) error {
			list, err := files.List(ctx, at.path, depth)
			if err != nil {
				return err
			}
			var dir string
			if len(list) > 0 { // the first is never in a subdirectory
				dir, _ = path.Split(list[0].Path)
			}
			return v.app.Show(list, fileRows(dir, list...))
		}),
	}
	cmd.Flags().IntVar(&depth, "depth", 1, "how many `levels` to list")
	return v.app.JSONFlag(cmd)
}

func (v *fileVerbs) stat() *cobra.Command {
	return v.app.JSONFlag(&cobra.Command{
		Use:   "stat [flags] ID:PATH",
		Short: "Show a file or directory",
		RunE: v.at(func(ctx context.Context, files client.Files, at location, _ []string) error {
			file, err := files.Stat(ctx, at.path)
			if err != nil {
				return err
			}
			return v.app.Show(file, fileRows("", file))
		}),
	})
}

func (v *fileVerbs) mkdir() *cobra.Command {
	return &cobra.Command{
		Use:   "mkdir [flags] ID:PATH",
		Short: "Make a directory and its parents",
		RunE: v.at(func(ctx context.Context, files client.Files, at location, _ []string) error {
			_, err := files.MakeDir(ctx, at.path)
			return err
		}),
	}
}

func (v *fileVerbs) move() *cobra.Command {
	return &cobra.Command{
		Use:   "mv [flags] ID:PATH ID:NEWPATH",
		Short: "Rename a file or directory",
		RunE: v.at(func(ctx context.Context, files client.Files, at location, rest []string) error {
			to := parseLocation(rest[0])
			if to.id != at.id {
				return cmdline.Usagef("%q is not in the same sandbox; write it as %s:NEWPATH", rest[0], at.id)
			}
			_, err := files.Move(ctx, at.path, to.path)
			return err
		}),
	}
}

func (v *fileVerbs) remove() *cobra.Command {
	var recursive bool
	cmd := &cobra.Command{
		Use:   "rm [flags] ID:PATH",
		Short: "Remove a file or directory",
		Args: cobra.MatchAll(cmdline.Takes("ID:PATH"), func(_ *cobra.Command, args []string) error {
			if id := parseLocation(args[0]).id; args[0] == id+":" { // as an unset variable leaves it
				return errors.New(`the path is empty; the home directory is "."`)
			}
			return nil
		}),
		RunE: v.at(func(ctx context.Context, files client.Files, at location, _ []string) error {
			file, err := files.Stat(ctx, at.path)
			if err != nil {
				return err
			}
			if file.Type == model.TypeDirectory && file.LinkTarget == "" && !recursive {
				return fmt.Errorf("%s is a directory; --recursive removes it with all that is in it", file.Path)
			}
			return files.Remove(ctx, at.path)
		}),
	}
	cmd.Flags().BoolVarP(&recursive, "recursive", "r", false, "remove a directory and all that is in it")
	return cmd
}

func (v *fileVerbs) watch() *cobra.Command {
	var recursive bool
	cmd := &cobra.Command{
		Use:   "watch [flags] ID:PATH",
		Short: "Print each change in a directory, until Ctrl-C",
		RunE: v.at(func(ctx context.Context, files client.Files, at location, _ []string) error {
			watcher, err := files.Watch(ctx, at.path, recursive)
			if err != nil {
				return err
			}
			defer watcher.Close()
			v.app.Warnf("watching %s", at.path)
			for err == nil {
				var change model.FileEvent
				if change, err = watcher.Next(); err == nil {
					err = v.app.ShowLine(change, fmt.Sprintf("%-6s  %s", change.Type, change.Name))
				}
			}
			return err
		}),
	}
	cmd.Flags().BoolVarP(&recursive, "recursive", "r", false, "also watch the directories below it")
	return v.app.JSONFlag(cmd)
}

func (v *fileVerbs) url() *cobra.Command {
	var write bool
	lifetime := cmdline.DurationFlag(15 * time.Minute)
	cmd := &cobra.Command{
		Use:     "url [flags] ID:PATH",
		Short:   "Print a URL that reads or writes one file without a key",
		Example: `  curl -T data.csv "$(yurt file url --write $id:data.csv)"`,
		RunE: v.at(func(ctx context.Context, files client.Files, at location, _ []string) error {
			signed, err := files.Sign(ctx, at.path, write, time.Duration(lifetime))
			if err != nil {
				return err
			}
			return v.app.Show(signed, [][]string{{signed.URL}})
		}),
	}
	cmd.Flags().BoolVar(&write, "write", false, "the URL takes a PUT in place of a GET")
	cmd.Flags().Var(&lifetime, "expires", "how long the URL works")
	return v.app.JSONFlag(cmd)
}
