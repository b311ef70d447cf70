package user

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
)

func History(a *cmdline.App) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "history [flags] ID",
		Short: "Draw the tree of a sandbox's snapshots",
		Long: `Draw the tree of a sandbox's snapshots, oldest first. The left edge leads to where the sandbox is,
which @ marks. A branch is a past that a rewind left; 'yurt rewind' can go back to that too.`,
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			history, err := c.History(ctx, args[0])
			if err != nil {
				return err
			}
			if !a.JSON && len(history.Snapshots) == 0 && history.Origin == "" {
				a.Warnf("sandbox %s has no snapshots; take one with 'yurt snapshot %[1]s'", args[0])
				return nil
			}
			return a.Show(history, drawHistory(history, all))
		}),
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "do not fold long runs of rolling snapshots")
	return a.JSONFlag(cmd)
}

// moment is a snapshot in the tree, or with no snapshot the sandbox as it is now.
type moment struct {
	*model.Snapshot
	parent *moment
	// later are its children. The last continues its line, and the others branch off.
	later []*moment
}

// growTree returns an empty moment whose children are the snapshots that have no parent left.
func growTree(history model.History) *moment {
	root, byID := &moment{}, map[string]*moment{}
	attach := func(m *moment, parent string) *moment {
		if m.parent = byID[parent]; m.parent == nil {
			m.parent = root
		}
		m.parent.later = append(m.parent.later, m)
		return m
	}
	for _, s := range history.Snapshots {
		byID[s.ID] = attach(&moment{Snapshot: &s}, s.Parent)
	}
	for m := attach(&moment{}, history.Head); m != root; m = m.parent {
		i := slices.Index(m.parent.later, m)
		m.parent.later = append(slices.Delete(m.parent.later, i, i+1), m)
	}
	return root
}

// drawing indents only at a branch, so that a long history stays narrow.
type drawing struct {
	rows  [][]string
	state string
	all   bool
}

func drawHistory(history model.History, all bool) [][]string {
	d := drawing{rows: [][]string{append([]string{"  SNAPSHOT"}, snapshotHeadings...)}, state: history.State, all: all}
	root := growTree(history)
	// A single first snapshot needs no root drawn above it, unless the sandbox came from another's.
	if history.Origin != "" || len(root.later) > 1 {
		d.rows = append(d.rows, []string{"┬ " + cmp.Or(history.Origin, "(start)"), "-", "-", "origin", "-", "-"})
	}
	d.line(d.branch(root, ""), "", "")
	return d.rows
}

// line draws m and all that follows it. Its first row starts with lead, and the others with indent.
func (d *drawing) line(m *moment, lead, indent string) {
	for ; m.Snapshot != nil; lead = indent {
		d.rows = append(d.rows, append([]string{lead + "o " + m.ID}, snapshotCells(*m.Snapshot)...))
		if len(m.later) == 0 {
			return
		}
		m = d.fold(d.branch(m, indent), indent)
	}
	d.rows = append(d.rows, []string{lead + "@ now (" + d.state + ")"})
}

// branch draws what branches off at m, and returns the child that continues its line.
func (d *drawing) branch(m *moment, indent string) *moment {
	last := len(m.later) - 1
	for _, child := range m.later[:last] {
		d.line(child, indent+"├─", indent+"│ ")
	}
	return m.later[last]
}

// fold draws one row for the start of a long run of rolling snapshots, and returns the first moment that it leaves.
func (d *drawing) fold(m *moment, indent string) *moment {
	const shown = 5
	var run []*moment
	for next := m; next.Snapshot != nil && next.Kind == "rolling" && !next.Kept && len(next.later) == 1; next = next.later[0] {
		run = append(run, next)
	}
	hidden := len(run) - shown
	if d.all || hidden < 2 {
		return m
	}
	sum := *m.Snapshot
	for _, next := range run[1:hidden] {
		sum.StoredBytes += next.StoredBytes
	}
	d.rows = append(d.rows, append([]string{fmt.Sprintf("%s┆ %d more; see --all", indent, hidden)}, snapshotCells(sum)...))
	return run[hidden]
}
