// Package user has the commands that need only an API key. Each exported function returns the command of its name.
package user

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
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

func List(a *cmdline.App) *cobra.Command {
	var (
		params   model.ListSandboxesParams
		metadata map[string]string
		quiet    bool
	)
	cmd := &cobra.Command{
		Use:     "list [flags]",
		Aliases: []string{"ls"},
		Short:   "List sandboxes, newest first",
		Example: "  yurt kill $(yurt list --quiet --metadata job=nightly)",
		RunE: a.Shows(func(ctx context.Context, c *client.Client, _ []string) (any, [][]string, error) {
			if a.JSON && quiet {
				return nil, nil, errJSONOrQuiet
			}
			params.Metadata = pairsOf(metadata)
			sandboxes, err := c.List(ctx, params)
			rows := [][]string{{"ID", "STATE", "TEMPLATE", "CPU", "MEMORY", "AGE", "ENDS IN", "LIFECYCLE", "METADATA"}}
			for _, s := range sandboxes {
				lifecycle, _ := describeLifecycle(s.Lifecycle)
				rows = append(rows, []string{s.ID, s.State, s.Template, strconv.Itoa(s.VCPUs), format.MiB(s.MemoryMB),
					format.Duration(time.Since(s.StartedAt)), endsIn(s),
					format.OrDash(strings.Join(lifecycle, ",")), format.OrDash(strings.Join(pairsOf(s.Metadata), ","))})
			}
			if params.State == model.StateEnded {
				rows = endedRows(sandboxes)
			}
			if quiet {
				rows = onlyIDs(rows)
			}
			return sandboxes, rows, err
		}),
	}
	flags := cmd.Flags()
	flags.Var(pairFlag(&metadata, nil), "metadata", "only those with this label (repeatable)")
	flags.StringVar(&params.Template, "template", "", "only those of the template with this `name`")
	flags.StringVar(&params.Pool, "pool", "", "only those of the pool with this `name`")
	flags.Var(cmdline.TextFlag("state", &params.State), "state", "only those that are running, paused, or have lately ended")
	flags.Var(cmdline.FuncFlag("time", func(text string) (err error) {
		if params.StartedAfter, err = time.Parse(time.RFC3339, text); err != nil {
			return errors.New("want a time such as 2026-01-02T15:04:05Z")
		}
		return nil
	}), "started-after", "only those started after this time, such as 2026-01-02T15:04:05Z")
	flags.BoolVar(&params.OldestFirst, "oldest-first", false, "list the oldest first")
	flags.BoolVarP(&quiet, "quiet", "q", false, "print only ids")
	return a.JSONFlag(cmd)
}

func endedRows(sandboxes []model.Sandbox) [][]string {
	rows := [][]string{{"ID", "ENDED", "REASON", "TEMPLATE", "KEY", "SNAPSHOTS UNTIL", "METADATA"}}
	for _, s := range sandboxes {
		rows = append(rows, []string{s.ID, format.Time(s.EndedAt), s.ReasonCode, s.Template, format.OrDash(s.KeyID),
			format.OptionalTime(s.KeptUntil), format.OrDash(strings.Join(pairsOf(s.Metadata), ","))})
	}
	return rows
}

func pairsOf(values map[string]string) []string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, key+"="+values[key])
	}
	return pairs
}

// describeLifecycle gives the settings that are on: as words for a list's cell, and as phrases.
func describeLifecycle(l model.Lifecycle) (words, phrases []string) {
	add := func(on bool, word, phrase string) {
		if on {
			words, phrases = append(words, word), append(phrases, phrase)
		}
	}
	every := format.Seconds(float64(l.SnapshotEverySeconds))
	idle := format.Seconds(float64(l.PauseAfterIdleSeconds))
	add(l.SnapshotEverySeconds > 0, "every="+every, "takes a snapshot every "+every)
	add(l.PauseAtTimeout, "pause", "pauses at its timeout")
	add(l.PauseAfterIdleSeconds > 0, "idle="+idle, "pauses when idle for "+idle)
	add(l.PauseDiskOnly, "disk-only", "keeps only its disk then")
	add(l.WakeOnRequest, "wake", "wakes on request")
	return words, phrases
}

func endsIn(s model.Sandbox) string {
	end := cmp.Or(s.ExpiresAt, s.KeptUntil)
	if end.IsZero() {
		return "-"
	}
	return format.Duration(time.Until(end))
}

func Inspect(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:   "inspect [flags] ID",
		Short: "Show a sandbox",
		RunE: a.Shows(func(ctx context.Context, c *client.Client, args []string) (any, [][]string, error) {
			sandbox, err := c.Get(ctx, args[0])
			return sandbox, sandboxRows(sandbox), err
		}),
	})
}

func sandboxRows(s model.Sandbox) [][]string {
	state, ends, vmm, ports := s.State, "with its job", s.VMM, "private"
	_, lifecycle := describeLifecycle(s.Lifecycle)
	if s.State == model.StatePaused {
		state, ends = "paused since "+format.Time(s.PausedAt), "when it is killed"
		if s.DiskOnly {
			state += " without its memory"
		}
		if s.PauseReason != "" {
			state += " (" + s.PauseReason + ")"
		}
		if !s.KeptUntil.IsZero() {
			ends = fmt.Sprintf("%s (in %s), unless it is resumed", format.Time(s.KeptUntil), endsIn(s))
		}
	}
	egress := egressRows(s.Egress)
	if s.EgressUnknown {
		egress = [][]string{{"Allow", "(not known until it runs)"}}
	}
	if !s.ExpiresAt.IsZero() {
		ends = fmt.Sprintf("%s (in %s)", format.Time(s.ExpiresAt), endsIn(s))
	}
	if s.VMM == "qemu" {
		vmm += " (emulated; not a security boundary)"
	}
	if s.PublicPorts {
		ports = "public"
	}
	var moved []string
	if m := s.Moved; m != nil {
		moved = []string{fmt.Sprintf("%s, from node %.8s (%s), losing %s", format.Time(m.Time), m.FromNodeID, m.Cause, format.Seconds(m.LostSeconds))}
	}
	return slices.Concat([][]string{
		{"ID", s.ID},
		{"State", state},
		{"Template", s.Template},
		{"Build", format.OrDash(s.Build)},
		{"Size", format.Size(s.VCPUs, s.MemoryMB, s.DiskMB)},
		{"Started", format.Time(s.StartedAt)},
		{"Ends", ends},
		{"VMM", vmm},
		{"Pool", format.OrDash(s.Pool)},
		{"Nomad job", format.OrDash(s.JobID)},
		{"Allocation", format.OrDash(s.AllocID)},
		{"Node", format.OrDash(s.NodeID)},
		{"Snapshot", format.OrDash(s.Head)},
		{"Made from", format.OrDash(s.Origin)},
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

func Timeout(a *cmdline.App) *cobra.Command {
	return &cobra.Command{
		Use:     "timeout ID DURATION",
		Short:   "Set how long from now a sandbox lives",
		Example: "  yurt timeout $id 2h",
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			var timeout cmdline.DurationFlag
			if err := timeout.Set(args[1]); err != nil {
				return cmdline.Usagef("invalid duration %q: %w", args[1], err)
			}
			_, err := c.SetTimeout(ctx, args[0], model.TimeoutRequest{TimeoutSeconds: timeout.Seconds()})
			return err
		}),
	}
}

func Kill(a *cmdline.App) *cobra.Command {
	return &cobra.Command{
		Use:        "kill ID...",
		SuggestFor: []string{"rm", "destroy", "stop", "delete"},
		Short:      "Destroy sandboxes, and their unnamed snapshots",
		Long:       "Destroy sandboxes, and their unnamed snapshots. Of one that has ended, delete the unnamed snapshots that it left.",
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, ids []string) error {
			return a.Each(ids, func(id string) error { return c.Destroy(ctx, id) })
		}),
	}
}

func Logs(a *cmdline.App) *cobra.Command {
	var ended bool
	cmd := &cobra.Command{
		Use:   "logs [flags] ID",
		Short: "Show what has happened to a sandbox",
		Long:  "Show what has lately happened to a sandbox, with its out-of-memory kills and the end of a crashed guest's console.\nThe output of commands is not kept; see 'yurt attach'.",
		RunE: a.Shows(func(ctx context.Context, c *client.Client, args []string) (any, [][]string, error) {
			logs := c.Logs
			if ended {
				logs = c.Inspect().EndedLogs
			}
			entries, err := logs(ctx, args[0])
			var rows [][]string
			for _, entry := range entries {
				rows = append(rows, []string{format.Time(entry.Time), entry.Level, entry.Message})
			}
			return entries, rows, err
		}),
	}
	cmd.Flags().BoolVar(&ended, "ended", false, "also if it has ended")
	return a.JSONFlag(cmd)
}

func Metrics(a *cmdline.App) *cobra.Command {
	const shown = 12
	return a.JSONFlag(&cobra.Command{
		Use:   "metrics [flags] ID",
		Short: "Show a sandbox's use of CPU, memory and disk",
		Long:  "Show a sandbox's latest use of CPU, memory and disk, as its guest reports it. --json gives every sample that is kept.",
		RunE: a.Shows(func(ctx context.Context, c *client.Client, args []string) (any, [][]string, error) {
			samples, err := c.Inspect().Metrics(ctx, args[0])
			rows := [][]string{{"TIME", "CPU", "MEMORY", "DISK"}}
			for _, s := range samples[max(0, len(samples)-shown):] {
				rows = append(rows, []string{
					format.Time(s.Time),
					fmt.Sprintf("%.0f%%", s.CPUPercent),
					format.Bytes(s.MemoryUsedBytes) + "/" + format.Bytes(s.MemoryTotalBytes),
					format.Bytes(s.DiskUsedBytes) + "/" + format.Bytes(s.DiskTotalBytes),
				})
			}
			return samples, rows, err
		}),
	})
}

var errJSONOrQuiet = cmdline.Usagef("give --json or --quiet, not both")

// onlyIDs cuts a table down to its first column, without the heading.
func onlyIDs(table [][]string) (rows [][]string) {
	for _, row := range table[1:] {
		rows = append(rows, row[:1])
	}
	return rows
}
