package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
)

func init() { register(groupOperate, poolCommand) }

func poolCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pool",
		Short: "See how well the pools keep sandboxes warm",
		Long:  "A pool is a Nomad job, which `nomad job run` makes and changes. These verbs show the pools of YURT_TOKEN's tenant.",
	}
	cmd.AddCommand(poolListCommand(a), poolStatusCommand(a))
	return cmd
}

func poolListCommand(a *App) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the pools, with their warm and claimed sandboxes and their hit rates",
		Args:    takes(),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			pools, err := c.Pools(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "TEMPLATE", "MEMORY", "WARM", "CLAIMED", "HIT RATE", "PROBLEM"}}
			for _, p := range pools {
				rows = append(rows, []string{
					p.Name, orDash(p.Template), formatMiB(p.MemoryMB), fmt.Sprintf("%d/%d", p.Warm, p.Wanted),
					strconv.Itoa(p.Claimed), hitRate(p), orDash(poolProblem(p)),
				})
			}
			return a.show(asJSON, pools, rows)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func poolStatusCommand(a *App) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status NAME",
		Short: "Show a pool's slots, and why each of its recent cold starts was cold",
		Args:  takes("NAME"),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			p, err := c.Pool(ctx, args[0])
			if err != nil {
				return err
			}
			if err := a.show(asJSON, p, [][]string{
				{"Name", p.Name},
				{"Template", orDash(p.Template)},
				{"Size", fmt.Sprintf("%s memory, %s disk", formatMiB(p.MemoryMB), formatMiB(p.DiskMB))},
				{"Warm", fmt.Sprintf("%d of %d", p.Warm, p.Wanted)},
				{"Starting", strconv.Itoa(p.Starting)},
				{"Claimed", strconv.Itoa(p.Claimed)},
				{"Hit rate", fmt.Sprintf("%s (%d of the last %d starts were warm)", hitRate(p), p.WarmStarts, p.Starts)},
				{"Problem", orDash(poolProblem(p))},
			}); err != nil || asJSON || p.WarmStarts == p.Starts {
				return err
			}
			rows := [][]string{{}, {"TIME", "SANDBOX", "EVENT", "WHY IT WAS COLD"}}
			for _, e := range p.RecentStarts {
				if e.Start != nil && !e.Start.Warm {
					rows = append(rows, []string{formatTime(e.Time), e.Sandbox, e.Type, e.Start.ColdReason})
				}
			}
			return a.printTable(rows)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func hitRate(p model.Pool) string {
	if p.Starts == 0 {
		return "-"
	}
	return fmt.Sprintf("%d%%", 100*p.WarmStarts/p.Starts)
}

func poolProblem(p model.Pool) string {
	var slots string
	switch {
	case p.Unreachable > 0:
		slots = fmt.Sprintf("%d on nodes that do not answer", p.Unreachable)
	case p.Unplaced > 0:
		slots = fmt.Sprintf("%d waiting for Nomad to find room", p.Unplaced)
	}
	return cmp.Or(p.Problem, slots)
}
