package user

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

func Events(a *cmdline.App) *cobra.Command {
	var request client.EventsRequest
	var onlyNew bool
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Show when sandboxes were created, paused, resumed, moved or ended",
		Example: `  yurt events --sandbox ID        one sandbox's life so far
  yurt events --new               what happens from now on
  yurt events -f --after 812      go on after event 812`,
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, _ []string) error {
			switch {
			case onlyNew && request.After != "":
				return cmdline.Usagef("give --new or --after, not both")
			case onlyNew:
				request.Follow = true
			default:
				request.After = cmp.Or(request.After, client.OldestEvent)
			}
			request.Interrupted = func(err error) { a.Warnf("%s; trying again", err) }
			return c.Events(ctx, request, func(e model.SandboxEvent) error {
				line := fmt.Sprintf("%-6s %s  %s  %-9s  %s", e.ID, format.Time(e.Time), e.Sandbox, e.Type, eventDetail(e))
				return a.ShowLine(e, strings.TrimSpace(line))
			})
		}),
	}
	flags := cmd.Flags()
	flags.Var(cmdline.TextFlag("ID", &request.Sandbox), "sandbox", "only this sandbox's, even if it has ended")
	flags.Var(cmdline.TextFlag("EVENT", &request.After), "after", "begin after this event, and not at the oldest that is kept")
	flags.BoolVarP(&request.Follow, "follow", "f", false, "wait for more")
	flags.BoolVar(&onlyNew, "new", false, "leave out the events so far, and wait for more")
	return a.JSONFlag(cmd)
}

func eventDetail(e model.SandboxEvent) string {
	var parts []string
	note := func(has bool, text string) {
		if has {
			parts = append(parts, text)
		}
	}
	note(e.ReasonCode != "", e.ReasonCode)
	note(e.Reason != "", e.Reason)
	if e.Start != nil {
		note(true, fmt.Sprintf("on node %.8s", e.NodeID))
		note(e.Start.Warm, "warm")
		note(!e.Start.Warm, "cold: "+e.Start.ColdReason)
	}
	note(e.Snapshot != "", "snapshot "+e.Snapshot)
	note(e.LostSeconds > 0, "lost "+format.Seconds(e.LostSeconds))
	note(e.Type == "ended", "ran for "+format.Seconds(e.RanSeconds))
	note(e.Missed > 0, fmt.Sprintf("%d earlier events were dropped", e.Missed))
	return strings.Join(parts, "; ")
}
