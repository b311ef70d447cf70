package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
)

func init() { register(groupSandboxes, eventsCommand) }

func eventsCommand(a *App) *cobra.Command {
	var request client.EventsRequest
	var onlyNew, asJSON bool
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Show when sandboxes were created, paused, resumed, moved or ended",
		Example: `  yurt events --sandbox ID        one sandbox's life so far
  yurt events --new               what happens from now on
  yurt events -f --after 812      go on after event 812`,
		Args: takes(),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			switch {
			case onlyNew && request.After != "":
				return usagef("give --new or --after, not both")
			case onlyNew:
				request.Follow = true
			default:
				request.After = cmp.Or(request.After, client.OldestEvent)
			}
			request.Interrupted = func(err error) { a.warnf("%s; trying again", err) }
			return c.Events(ctx, request, func(e model.SandboxEvent) error {
				if asJSON {
					return a.encodeJSON(e, "")
				}
				line := fmt.Sprintf("%-6s %s  %s  %-9s  %s", e.ID, formatTime(e.Time), e.Sandbox, e.Type, eventDetail(e))
				_, err := fmt.Fprintln(a.Out, printable(strings.TrimSpace(line)))
				return err
			})
		}),
	}
	flags := cmd.Flags()
	flags.Var(textFlag("ID", &request.Sandbox), "sandbox", "only this sandbox's, even if it has ended")
	flags.Var(textFlag("EVENT", &request.After), "after", "begin after this event, and not at the oldest that is kept")
	flags.BoolVarP(&request.Follow, "follow", "f", false, "wait for more")
	flags.BoolVar(&onlyNew, "new", false, "leave out the events so far, and wait for more")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func formatSeconds(s float64) string { return formatDuration(time.Duration(s * float64(time.Second))) }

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
	note(e.LostSeconds > 0, "lost "+formatSeconds(e.LostSeconds))
	note(e.Type == "ended", "ran for "+formatSeconds(e.RanSeconds))
	note(e.Missed > 0, fmt.Sprintf("%d earlier events were dropped", e.Missed))
	return strings.Join(parts, "; ")
}
