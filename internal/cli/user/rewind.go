package user

import (
	"cmp"
	"context"
	"fmt"
	"maps"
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

func rewindLine(id, snapshot string) string { return "yurt rewind " + id + " --to " + snapshot }

// parsePoint reads a time if it can, and takes anything else for a snapshot's id or name.
func parsePoint(text string) model.RewindRequest {
	var ago cmdline.DurationFlag
	if strings.ContainsAny(text, "dhms") && ago.Set(text) == nil {
		return model.RewindRequest{SecondsAgo: ago.Seconds()}
	}
	for _, layout := range []string{time.RFC3339, time.DateTime} {
		if at, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			if !strings.Contains(text, ".") { // a time copied from 'yurt history' must reach the snapshot on that line
				at = at.Add(time.Second - time.Nanosecond)
			}
			return model.RewindRequest{Time: at}
		}
	}
	return model.RewindRequest{Snapshot: text}
}

func Rewind(a *cmdline.App) *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:        "rewind [flags] ID --to POINT",
		SuggestFor: []string{"undo", "restore", "rollback"},
		Short:      "Take a sandbox back to a snapshot or a time",
		Long: `Take a sandbox's files and running processes back to a snapshot, or to the last one before a time.
The state that is left behind is saved first, so a rewind can be undone. What the sandbox has
sent out since cannot be taken back, and is listed. Its network policy stays as it is now.`,
		Example: `  yurt rewind $id --to 5m
  yurt rewind $id --to deps-installed
  yurt rewind $id --to 2030-01-02T15:04:05Z`,
		Args: cmdline.Takes("ID"),
		RunE: a.Shows(func(ctx context.Context, c *client.Client, args []string) (any, [][]string, error) {
			if to == "" {
				return nil, nil, cmdline.Usagef("missing --to: a snapshot from 'yurt history', how long ago such as 5m, or a time")
			}
			rewound, err := c.Rewind(ctx, args[0], parsePoint(to))
			return rewound, rewoundRows(rewound), err
		}),
	}
	cmd.Flags().Var(cmdline.TextFlag("POINT", &to), "to", "a snapshot's id or name, how long ago, or a time")
	return a.JSONFlag(cmd)
}

func rewoundRows(r model.Rewound) [][]string {
	about := strings.Join(append(r.To.Names, r.To.Kind), ", ")
	rows := [][]string{
		{fmt.Sprintf("Rewound to %s (%s), taken %s ago.", r.To.ID, about, format.Duration(time.Since(r.To.CreatedAt)))},
		{"To undo: " + rewindLine(r.Sandbox.ID, r.Undo)},
	}
	return append(rows, outboundRows(r.Outbound)...)
}

func Diff(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:   "diff [flags] FROM [TO]",
		Short: "List the files that differ between two points",
		Long: `List the files that were added, changed or deleted between two points. A point is a snapshot's id
or name, or a sandbox's id for its state now. Without TO, it is the sandbox that took FROM.`,
		Example: `  yurt diff deps-installed        what its sandbox has changed since
  yurt diff $id $fork             how two sandboxes differ`,
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			points := model.DiffRequest{From: args[0]}
			if len(args) > 1 {
				points.To = args[1]
			}
			diff, err := c.Inspect().Diff(ctx, points)
			if err != nil {
				return err
			}
			if listed := len(diff.Changes); listed < diff.Total {
				defer a.Warnf("these are the first %d of %d paths that differ", listed, diff.Total)
			}
			rows := make([][]string, len(diff.Changes))
			for i, change := range diff.Changes {
				rows[i] = []string{fmt.Sprintf("%-7s", change.Change), shownPath(change)}
			}
			return a.Show(diff, rows)
		}),
	})
}

// shownPath ends a directory's path with a slash. It doubles backslashes, so that no name can pass for another's escapes.
func shownPath(change model.FileChange) string {
	path, state := change.Path, cmp.Or(change.After, change.Before)
	if change.RawPath != nil {
		path = string(change.RawPath)
	}
	if state != nil && state.Type == model.TypeDirectory {
		path = strings.TrimSuffix(path, "/") + "/"
	}
	return strings.ReplaceAll(path, `\`, `\\`)
}

// outboundRows tells what a rewind could not take back, and what it cannot know.
func outboundRows(o model.Outbound) (rows [][]string) {
	say := func(format string, args ...any) { rows = append(rows, nil, []string{fmt.Sprintf(format, args...)}) }
	listed := len(o.Latest)
	switch {
	case o.Count == 0 && !o.Incomplete && len(o.Open) == 0:
		return [][]string{{"No outbound requests were made since."}}
	case o.Count == 1:
		say("1 outbound request was made since, and cannot be taken back:")
	case o.Count > 1:
		say("%d outbound requests were made since, and cannot be taken back:", o.Count)
	}
	if listed < o.Count {
		rows = append(rows, hostRows(o)...)
		if listed > 0 {
			say("The last %d whose details were kept:", listed)
		}
	}
	if listed > 0 {
		rows = append(rows, []string{"TIME", "PROTOCOL", "DESTINATION", "SECRET"})
	}
	for _, d := range o.Latest {
		rows = append(rows, []string{format.Time(d.Time), format.OrDash(d.Protocol), format.OrDash(format.Destination(d)), format.OrDash(strings.Join(d.Secrets, ","))})
	}
	if len(o.Open) > 0 {
		say("Connections to %s were open at the snapshot. What they carried since is not counted.", strings.Join(o.Open, ", "))
	}
	if o.Incomplete {
		say("Some outbound requests may not be counted: a node or its log was lost, or an older yurt did the counting.")
	}
	return rows
}

// hostRows lists the busiest host first.
func hostRows(o model.Outbound) [][]string {
	rows, unnamed := [][]string{{"REQUESTS", "HOST"}}, o.Count
	for _, host := range slices.SortedFunc(maps.Keys(o.Hosts), func(a, b string) int { return cmp.Or(o.Hosts[b]-o.Hosts[a], strings.Compare(a, b)) }) {
		rows, unnamed = append(rows, []string{strconv.Itoa(o.Hosts[host]), host}), unnamed-o.Hosts[host]
	}
	if unnamed > 0 {
		rows = append(rows, []string{strconv.Itoa(unnamed), "(hosts whose names were not kept)"})
	}
	return rows
}
