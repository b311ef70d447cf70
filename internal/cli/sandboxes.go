package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
)

func init() {
	register(groupSandboxes, listCommand)
	register(groupSandboxes, inspectCommand)
	register(groupSandboxes, timeoutCommand)
	register(groupSandboxes, killCommand)
	register(groupSandboxes, logsCommand)
	register(groupSandboxes, metricsCommand)
}

func listCommand(a *App) *cobra.Command {
	var (
		params        model.ListSandboxesParams
		metadata      map[string]string
		asJSON, quiet bool
	)
	cmd := &cobra.Command{
		Use:     "list [flags]",
		Aliases: []string{"ls"},
		Short:   "List sandboxes, newest first",
		Example: "  yurt kill $(yurt list --quiet --metadata job=nightly)",
		Args:    takes(),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			if asJSON && quiet {
				return errJSONOrQuiet
			}
			params.Metadata = pairsOf(metadata)
			sandboxes, err := c.List(ctx, params)
			if err != nil {
				return err
			}
			rows := [][]string{{"ID", "STATE", "TEMPLATE", "CPU", "MEMORY", "AGE", "ENDS IN", "LIFECYCLE", "METADATA"}}
			for _, s := range sandboxes {
				lifecycle, _ := describeLifecycle(s.Lifecycle)
				rows = append(rows, []string{s.ID, s.State, s.Template, strconv.Itoa(s.VCPUs), formatMiB(s.MemoryMB),
					formatDuration(time.Since(s.StartedAt)), endsIn(s),
					orDash(strings.Join(lifecycle, ",")), orDash(strings.Join(pairsOf(s.Metadata), ","))})
			}
			if params.State == model.StateEnded {
				rows = endedRows(sandboxes)
			}
			if quiet {
				rows = onlyIDs(rows)
			}
			return a.show(asJSON, sandboxes, rows)
		}),
	}
	flags := cmd.Flags()
	flags.Var(pairFlag(&metadata, nil), "metadata", "only those with this label (repeatable)")
	flags.StringVar(&params.Template, "template", "", "only those of the template with this `name`")
	flags.StringVar(&params.Pool, "pool", "", "only those of the pool with this `name`")
	flags.Var(textFlag("state", &params.State), "state", "only those that are running, paused, or have lately ended")
	flags.Var(funcFlag{"time", func(text string) (err error) {
		if params.StartedAfter, err = time.Parse(time.RFC3339, text); err != nil {
			return errors.New("want a time such as 2026-01-02T15:04:05Z")
		}
		return nil
	}}, "started-after", "only those started after this time, such as 2026-01-02T15:04:05Z")
	flags.BoolVar(&params.OldestFirst, "oldest-first", false, "list the oldest first")
	flags.BoolVarP(&quiet, "quiet", "q", false, "print only ids")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func endedRows(sandboxes []model.Sandbox) [][]string {
	rows := [][]string{{"ID", "ENDED", "REASON", "TEMPLATE", "KEY", "SNAPSHOTS UNTIL", "METADATA"}}
	for _, s := range sandboxes {
		rows = append(rows, []string{s.ID, formatTime(s.EndedAt), s.ReasonCode, s.Template, orDash(s.KeyID),
			formatDate(s.KeptUntil), orDash(strings.Join(pairsOf(s.Metadata), ","))})
	}
	return rows
}

// formatDate is formatTime for a time that may be missing.
func formatDate(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return formatTime(t)
}

func pairsOf(values map[string]string) []string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, key+"="+values[key])
	}
	return pairs
}

func endsIn(s model.Sandbox) string {
	end := cmp.Or(s.ExpiresAt, s.KeptUntil)
	if end.IsZero() {
		return "-"
	}
	return formatDuration(time.Until(end))
}

func inspectCommand(a *App) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "inspect [flags] ID",
		Short: "Show a sandbox",
		Args:  takes("ID"),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			sandbox, err := c.Get(ctx, args[0])
			if err != nil {
				return err
			}
			return a.show(asJSON, sandbox, sandboxRows(sandbox))
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func sandboxRows(s model.Sandbox) [][]string {
	state, ends, vmm, ports := s.State, "with its job", s.VMM, "private"
	_, lifecycle := describeLifecycle(s.Lifecycle)
	if s.State == model.StatePaused {
		state, ends = "paused since "+formatTime(s.PausedAt), "when it is killed"
		if s.PauseReason != "" {
			state += " (" + s.PauseReason + ")"
		}
		if !s.KeptUntil.IsZero() {
			ends = fmt.Sprintf("%s (in %s), unless it is resumed", formatTime(s.KeptUntil), endsIn(s))
		}
	}
	egress := egressRows(s.Egress)
	if s.EgressUnknown {
		egress = [][]string{{"Allow", "(not known until it runs)"}}
	}
	if !s.ExpiresAt.IsZero() {
		ends = fmt.Sprintf("%s (in %s)", formatTime(s.ExpiresAt), endsIn(s))
	}
	if s.VMM == "qemu" {
		vmm += " (emulated; not a security boundary)"
	}
	if s.PublicPorts {
		ports = "public"
	}
	var moved []string
	if m := s.Moved; m != nil {
		moved = []string{fmt.Sprintf("%s, from node %.8s (%s), losing %s", formatTime(m.Time), m.FromNodeID, m.Cause, formatSeconds(m.LostSeconds))}
	}
	return slices.Concat([][]string{
		{"ID", s.ID},
		{"State", state},
		{"Template", s.Template},
		{"Build", orDash(s.Build)},
		{"Size", formatSize(s.VCPUs, s.MemoryMB, s.DiskMB)},
		{"Started", formatTime(s.StartedAt)},
		{"Ends", ends},
		{"VMM", vmm},
		{"Pool", orDash(s.Pool)},
		{"Nomad job", orDash(s.JobID)},
		{"Allocation", orDash(s.AllocID)},
		{"Node", orDash(s.NodeID)},
		{"Snapshot", orDash(s.Head)},
		{"Made from", orDash(s.Origin)},
		{"Ports", ports},
	}, labelled("Moved", moved), labelled("Lifecycle", lifecycle), egress, labelled("Metadata", pairsOf(s.Metadata)))
}

// labelled gives each value a row, and the first of them the label.
func labelled(label string, values []string) [][]string {
	var rows [][]string
	for _, value := range values {
		rows, label = append(rows, []string{label, value}), ""
	}
	return rows
}

func timeoutCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:     "timeout ID DURATION",
		Short:   "Set how long from now a sandbox lives",
		Example: "  yurt timeout $id 2h",
		Args:    takes("ID", "DURATION"),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			var timeout durationFlag
			if err := timeout.Set(args[1]); err != nil {
				return usagef("invalid duration %q: %w", args[1], err)
			}
			_, err := c.SetTimeout(ctx, args[0], model.TimeoutRequest{TimeoutSeconds: timeout.seconds()})
			return err
		}),
	}
}

func killCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:        "kill ID...",
		SuggestFor: []string{"rm", "destroy", "stop", "delete"},
		Short:      "Destroy sandboxes, and their unnamed snapshots",
		Long:       "Destroy sandboxes, and their unnamed snapshots. Of one that has ended, delete the unnamed snapshots that it left.",
		Args:       takes("ID..."),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, ids []string) error {
			return a.each(ids, func(id string) error { return c.Destroy(ctx, id) })
		}),
	}
}

func logsCommand(a *App) *cobra.Command {
	var asJSON, ended bool
	cmd := &cobra.Command{
		Use:   "logs [flags] ID",
		Short: "Show what has happened to a sandbox",
		Long:  "Show what has lately happened to a sandbox, with its out-of-memory kills and the end of a crashed guest's console.\nThe output of commands is not kept; see 'yurt attach'.",
		Args:  takes("ID"),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			logs := c.Logs
			if ended {
				logs = c.EndedLogs
			}
			entries, err := logs(ctx, args[0])
			if err != nil {
				return err
			}
			var rows [][]string
			for _, entry := range entries {
				rows = append(rows, []string{formatTime(entry.Time), entry.Level, entry.Message})
			}
			return a.show(asJSON, entries, rows)
		}),
	}
	cmd.Flags().BoolVar(&ended, "ended", false, "also if it has ended")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func metricsCommand(a *App) *cobra.Command {
	const shown = 12
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "metrics [flags] ID",
		Short: "Show a sandbox's use of CPU, memory and disk",
		Long:  "Show a sandbox's latest use of CPU, memory and disk, as its guest reports it. --json gives every sample that is kept.",
		Args:  takes("ID"),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			samples, err := c.Metrics(ctx, args[0])
			if err != nil {
				return err
			}
			rows := [][]string{{"TIME", "CPU", "MEMORY", "DISK"}}
			for _, s := range samples[max(0, len(samples)-shown):] {
				rows = append(rows, []string{
					formatTime(s.Time),
					fmt.Sprintf("%.0f%%", s.CPUPercent),
					formatBytes(s.MemoryUsedBytes) + "/" + formatBytes(s.MemoryTotalBytes),
					formatBytes(s.DiskUsedBytes) + "/" + formatBytes(s.DiskTotalBytes),
				})
			}
			return a.show(asJSON, samples, rows)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
