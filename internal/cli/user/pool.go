package user

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

func Pool(a *cmdline.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pool",
		Short: "See how well the pools keep sandboxes warm",
		Long:  "A pool is a Nomad job, which `nomad job run` makes and changes. These verbs show the pools of YURT_TOKEN's tenant.",
	}
	cmd.AddCommand(poolListCommand(a), poolStatusCommand(a))
	return cmd
}

func poolListCommand(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the pools, with their warm and claimed sandboxes and their hit rates",
		RunE: a.Shows(func(ctx context.Context, c *client.Client, _ []string) (any, [][]string, error) {
			pools, err := c.Pools(ctx)
			rows := [][]string{{"NAME", "TEMPLATE", "MEMORY", "WARM", "CLAIMED", "HIT RATE", "PROBLEM"}}
			for _, p := range pools {
				rows = append(rows, []string{
					p.Name, format.OrDash(p.Template), format.MiB(p.MemoryMB), fmt.Sprintf("%d/%d", p.Warm, p.Wanted),
					strconv.Itoa(p.Claimed), hitRate(p), poolProblem(p),
				})
			}
			return pools, rows, err
		}),
	})
}

func poolStatusCommand(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:   "status NAME",
		Short: "Show a pool's slots, and why each of its recent cold starts was cold",
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			p, err := c.Pool(ctx, args[0])
			if err != nil {
				return err
			}
			if err := a.Show(p, [][]string{
				{"Name", p.Name},
				{"Template", format.OrDash(p.Template)},
				{"Size", fmt.Sprintf("%s memory, %s disk", format.MiB(p.MemoryMB), format.MiB(p.DiskMB))},
				{"Warm", fmt.Sprintf("%d of %d", p.Warm, p.Wanted)},
				{"Starting", strconv.Itoa(p.Starting)},
				{"Claimed", strconv.Itoa(p.Claimed)},
				{"Hit rate", fmt.Sprintf("%s (%d of the last %d starts were warm)", hitRate(p), p.WarmStarts, p.Starts)},
				{"Problem", poolProblem(p)},
			}); err != nil || a.JSON || p.WarmStarts == p.Starts {
				return err
			}
			rows := [][]string{{}, {"TIME", "SANDBOX", "EVENT", "WHY IT WAS COLD"}}
			for _, e := range p.RecentStarts {
				if e.Start != nil && !e.Start.Warm {
					rows = append(rows, []string{format.Time(e.Time), e.Sandbox, e.Type, e.Start.ColdReason})
				}
			}
			return format.WriteTable(a.Out, rows)
		}),
	})
}

func hitRate(p model.Pool) string {
	if p.Starts == 0 {
		return "-"
	}
	return fmt.Sprintf("%d%%", 100*p.WarmStarts/p.Starts)
}

func poolProblem(p model.Pool) string {
	switch {
	case p.Problem != "":
		return p.Problem
	case p.Unreachable > 0:
		return fmt.Sprintf("%d on nodes that do not answer", p.Unreachable)
	case p.Unplaced > 0:
		return fmt.Sprintf("%d waiting for Nomad to find room", p.Unplaced)
	}
	return "-"
}
