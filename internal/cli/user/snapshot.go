package user

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

func Snapshot(a *cmdline.App) *cobra.Command {
	var request model.SnapshotRequest
	cmd := &cobra.Command{
		Use:   "snapshot [flags] ID",
		Short: "Save a sandbox's memory and disk, and print the snapshot's id",
		Long: `Save a sandbox's memory and disk at one instant, and print the snapshot's id. The sandbox runs on.
A named snapshot stays until it is deleted. The others are thinned as they age, and go
when their sandbox is killed, or some time after it has ended otherwise.`,
		Example: `  yurt snapshot $id --name deps-installed
  yurt create --from deps-installed`,
		RunE: a.Shows(func(ctx context.Context, c *client.Client, args []string) (any, [][]string, error) {
			if parsePoint(request.Name).Snapshot != request.Name {
				return nil, nil, cmdline.Usagef("'yurt rewind --to' would take the name %q for a time; choose another", request.Name)
			}
			snapshot, err := c.Snapshot(ctx, args[0], request)
			return snapshot, [][]string{{snapshot.ID}}, err
		}),
	}
	cmd.Flags().Var(cmdline.TextFlag("name", &request.Name), "name", "keep it under this name; a name that is in use moves to it")
	cmd.Flags().BoolVar(&request.DiskOnly, "disk-only", false, "leave out the memory, so that whatever starts from it boots")
	cmd.AddCommand(snapshotListCommand(a), snapshotRemoveCommand(a), snapshotRewrapCommand(a))
	return a.JSONFlag(cmd)
}

var snapshotHeadings = []string{"TIME", "AGE", "KIND", "STORED", "NAME"}

func snapshotCells(s model.Snapshot) []string {
	names := strings.Join(s.Names, ",")
	if names == "" && s.Kept {
		names = "(kept)"
	}
	if s.DiskOnly {
		s.Kind += " (disk)"
	}
	return []string{format.Time(s.CreatedAt), format.Duration(time.Since(s.CreatedAt)), s.Kind, format.Bytes(s.StoredBytes), format.OrDash(names)}
}

func snapshotListCommand(a *cmdline.App) *cobra.Command {
	var params model.ListSnapshotsParams
	var quiet bool
	cmd := &cobra.Command{
		Use:     "list [flags] [ID]",
		Aliases: []string{"ls"},
		Short:   "List snapshots, or one sandbox's, newest first",
		RunE: a.Shows(func(ctx context.Context, c *client.Client, args []string) (any, [][]string, error) {
			if a.JSON && quiet {
				return nil, nil, errJSONOrQuiet
			}
			if len(args) > 0 {
				params.Sandbox = args[0]
			}
			snapshots, err := c.Snapshots(ctx, params)
			rows := [][]string{slices.Concat([]string{"SNAPSHOT", "TEMPLATE"}, snapshotHeadings, []string{"KEPT UNTIL"})}
			for _, s := range snapshots {
				rows = append(rows, slices.Concat([]string{s.ID, s.Template}, snapshotCells(s), []string{format.OptionalTime(s.KeptUntil)}))
			}
			if quiet {
				rows = onlyIDs(rows)
			}
			return snapshots, rows, err
		}),
	}
	cmd.Flags().BoolVar(&params.Kept, "kept", false, "only those that stay until they are deleted")
	cmd.Flags().BoolVar(&params.Unloadable, "unloadable", false, "only those that no node which is up can load")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only ids")
	return a.JSONFlag(cmd)
}

func snapshotRemoveCommand(a *cmdline.App) *cobra.Command {
	return &cobra.Command{
		Use:     "rm SNAPSHOT...",
		Aliases: []string{"delete"},
		Short:   "Delete snapshots, by id or name",
		Long:    "Delete snapshots, by id or name. Later snapshots, and sandboxes that came from them, are not harmed.",
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, snapshots []string) error {
			return a.Each(snapshots, func(snapshot string) error { return c.DeleteSnapshot(ctx, snapshot) })
		}),
	}
}

func snapshotRewrapCommand(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:   "rewrap [flags]",
		Short: "Wrap the tenant's data keys under the newest version of its Vault key",
		Long: `Wrap the tenant's data keys under the newest version of its Vault Transit key. Run it after
rotating that key, and before retiring its older versions. No snapshot's data is rewritten.`,
		RunE: a.Shows(func(ctx context.Context, c *client.Client, _ []string) (any, [][]string, error) {
			rewrapped, err := c.Admin().Rewrap(ctx)
			return rewrapped, [][]string{{"Data keys rewrapped: " + strconv.Itoa(rewrapped.Keys)}}, err
		}),
	})
}
