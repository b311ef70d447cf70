package operator

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/control/drain"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

func Node(a *cmdline.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "node",
		Short: "See the nodes, and move the sandboxes off one",
		Long:  "A node is a Nomad client with yurt's driver. These verbs are an operator's: they read NOMAD_ADDR and NOMAD_TOKEN.",
	}
	cmd.AddCommand(nodeListCommand(a), nodeDrainCommand(a))
	return cmd
}

func nodeListCommand(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the nodes, with their state and what is wrong with them",
		RunE: withNomad(a, func(ctx context.Context, c *nomad.Client, _ []string) error {
			nodes, err := drain.ListNodes(ctx, c)
			if err != nil {
				return err
			}
			rows := [][]string{{"ID", "NAME", "STATE", "SLOTS", "VMM", "VERSION", "PROBLEM"}}
			for _, n := range nodes {
				rows = append(rows, []string{
					fmt.Sprintf("%.8s", n.ID), n.Name, n.State, strconv.Itoa(n.Slots), format.OrDash(strings.TrimSpace(n.VMM)), n.Version, format.OrDash(n.Problem),
				})
			}
			return a.Show(nodes, rows)
		}),
	})
}

func nodeDrainCommand(a *cmdline.App) *cobra.Command {
	var undo, detach bool
	cmd := &cobra.Command{
		Use:   "drain [flags] NODE",
		Short: "Move a node's sandboxes to other nodes, with their processes running",
		Long: `Start a Nomad drain with no deadline, and wait for its end. NODE is a name, or the beginning of an id.
Nomad drains the node's other jobs too, except system jobs.`,
		RunE: withNomad(a, func(ctx context.Context, c *nomad.Client, args []string) error {
			n, err := findNode(ctx, c, args[0])
			if err != nil {
				return err
			}
			options := nomadcall.Write(ctx, "")
			if undo {
				_, err := c.Nodes().UpdateDrain(n.ID, nil, true, options)
				return err
			}
			// The system job yurt-node renews the certificate that the moves need.
			if _, err := c.Nodes().UpdateDrain(n.ID, &nomad.DrainSpec{IgnoreSystemJobs: true}, false, options); err != nil || detach {
				return err
			}
			return followDrain(ctx, a, c, n.ID)
		}),
	}
	cmd.Flags().BoolVar(&detach, "detach", false, "start the drain, and do not wait")
	cmd.Flags().BoolVar(&undo, "undo", false, "end the drain, and let the node take sandboxes again")
	cmd.MarkFlagsMutuallyExclusive("detach", "undo")
	return cmd
}

func findNode(ctx context.Context, c *nomad.Client, name string) (drain.NodeStatus, error) {
	nodes, err := drain.ListNodes(ctx, c)
	nodes = slices.DeleteFunc(nodes, func(n drain.NodeStatus) bool {
		return name == "" || (n.Name != name && !strings.HasPrefix(n.ID, name))
	})
	switch {
	case err != nil:
		return drain.NodeStatus{}, err
	case len(nodes) == 0:
		return drain.NodeStatus{}, fmt.Errorf("no node with yurt's driver is called %q; `yurt node list` shows them", name)
	case len(nodes) > 1:
		return drain.NodeStatus{}, fmt.Errorf("%d nodes match %q; give more of the id", len(nodes), name)
	}
	return nodes[0], nil
}

func followDrain(ctx context.Context, a *cmdline.App, c *nomad.Client, id string) error {
	var said string
	for {
		n, err := findNode(ctx, c, id)
		switch {
		case err != nil:
			return err
		case n.Slots == 0 && n.State == "ineligible": // ineligible means that Nomad has finished; the token may not see every tenant's slots
			_, err := fmt.Fprintf(a.Out, "%s has no sandboxes left. `yurt node drain --undo %.8s` lets it take them again.\n", n.Name, id)
			return err
		case n.Blocker != nil && n.Blocker.Code == fault.Unsupported:
			return fmt.Errorf("%s\nThey run on where they are. `yurt node drain --undo %.8s` ends the drain", n.Problem, id)
		case n.State != "draining" && n.State != "ineligible":
			return fmt.Errorf("%s is now %s, with %d slots left", n.Name, n.State, n.Slots)
		}
		if progress := strings.TrimSuffix(fmt.Sprintf("waiting for %d slots, and for any other allocations: %s", n.Slots, n.Problem), ": "); progress != said {
			said = progress
			fmt.Fprintln(a.Err, format.Printable(progress))
		}
		if err := wait.For(ctx, time.Second); err != nil {
			return err
		}
	}
}
