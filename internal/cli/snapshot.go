package cli

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
)

func init() { register(groupTime, snapshotCommand) }

func snapshotCommand(a *App) *cobra.Command {
	var request model.SnapshotRequest
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "snapshot [flags] ID",
		Short: "Save a sandbox's memory and disk, and print the snapshot's id",
		Long: `Save a sandbox's memory and disk at one instant, and print the snapshot's id. The sandbox runs on.
A named snapshot stays until it is deleted. The others are thinned as they age, and go
when their sandbox is killed, or some time after it has ended otherwise.`,
		Example: `  yurt snapshot $id --name deps-installed
  yurt create --from deps-installed`,
		Args: takes("ID"),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if parsePoint(request.Name).Snapshot != request.Name {
				return usagef("'yurt rewind --to' would take the name %q for a time; choose another", request.Name)
			}
			snapshot, err := c.Snapshot(ctx, args[0], request)
			if err != nil {
				return err
			}
			return a.show(asJSON, snapshot, [][]string{{snapshot.ID}})
		}),
	}
	cmd.Flags().Var(textFlag("name", &request.Name), "name", "keep it under this name; a name that is in use moves to it")
	jsonFlag(cmd, &asJSON)
	cmd.AddCommand(snapshotListCommand(a), snapshotRemoveCommand(a), snapshotRewrapCommand(a))
	return cmd
}

var snapshotHeadings = []string{"TIME", "AGE", "KIND", "STORED", "NAME"}

func snapshotCells(s model.Snapshot) []string {
	names := strings.Join(s.Names, ",")
	if names == "" && s.Kept {
		names = "(kept)"
	}
	return []string{formatTime(s.CreatedAt), formatDuration(time.Since(s.CreatedAt)), s.Kind, formatBytes(s.StoredBytes), orDash(names)}
}

func snapshotListCommand(a *App) *cobra.Command {
	var params model.ListSnapshotsParams
	var asJSON, quiet bool
	cmd := &cobra.Command{
		Use:     "list [flags] [ID]",
		Aliases: []string{"ls"},
		Short:   "List snapshots, or one sandbox's, newest first",
		Args:    takes("[ID]"),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if asJSON && quiet {
				return errJSONOrQuiet
			}
			if len(args) > 0 {
				params.Sandbox = args[0]
			}
			snapshots, err := c.Snapshots(ctx, params)
			if err != nil {
				return err
			}
			rows := [][]string{slices.Concat([]string{"SNAPSHOT", "TEMPLATE"}, snapshotHeadings, []string{"KEPT UNTIL"})}
			for _, s := range snapshots {
				rows = append(rows, slices.Concat([]string{s.ID, s.Template}, snapshotCells(s), []string{formatDate(s.KeptUntil)}))
			}
			if quiet {
				rows = onlyIDs(rows)
			}
			return a.show(asJSON, snapshots, rows)
		}),
	}
	cmd.Flags().BoolVar(&params.Kept, "kept", false, "only those that stay until they are deleted")
	cmd.Flags().BoolVar(&params.Unloadable, "unloadable", false, "only those that no node which is up can load")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only ids")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func snapshotRemoveCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:     "rm SNAPSHOT...",
		Aliases: []string{"delete"},
		Short:   "Delete snapshots, by id or name",
		Long:    "Delete snapshots, by id or name. Later snapshots, and sandboxes that came from them, are not harmed.",
		Args:    takes("SNAPSHOT..."),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, snapshots []string) error {
			return a.each(snapshots, func(snapshot string) error { return c.DeleteSnapshot(ctx, snapshot) })
		}),
	}
}

func snapshotRewrapCommand(a *App) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "rewrap [flags]",
		Short: "Wrap the tenant's data keys under the newest version of its Vault key",
		Long: `Wrap the tenant's data keys under the newest version of its Vault Transit key. Run it after
rotating that key, and before retiring its older versions. No snapshot's data is rewritten.`,
		Args: takes(),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			rewrapped, err := c.Admin().Rewrap(ctx)
			if err != nil {
				return err
			}
			return a.show(asJSON, rewrapped, [][]string{{"Data keys rewrapped: " + strconv.Itoa(rewrapped.Keys)}})
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
