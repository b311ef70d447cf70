package operator

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/plan"
)

// planFlags say what a verb does with its plan.
type planFlags struct{ plan, update, json bool }

func (f *planFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.plan, "plan", false, "print what would be done, and change nothing")
	cmd.Flags().BoolVar(&f.update, "update", false, "also replace what the plan marks as update")
	cmd.Flags().BoolVar(&f.json, "json", false, "print the plan as JSON")
}

func (f planFlags) check() error {
	if f.json && !f.plan {
		return cmdline.Usagef("--json goes with --plan")
	}
	return nil
}

// printPlan shows the text of what would be written, and then every step on a line.
func printPlan(a *cmdline.App, steps plan.Plan) error {
	rows := [][]string{{"ACTION", "OBJECT", "NOTE"}}
	for _, step := range steps {
		if step.Action != plan.Keep && step.Text != "" {
			fmt.Fprintf(a.Out, "%s %s:\n\n%s\n", step.Action, step.Name, indented(step.Text))
		}
		rows = append(rows, []string{string(step.Action), step.Name, step.Note})
	}
	if err := format.WriteTable(a.Out, rows); err != nil {
		return err
	}
	if steps.Conflicts() != nil {
		fmt.Fprintln(a.Out, "\nWhat is marked update is replaced only with --update.")
	}
	return nil
}

func applyPlan(ctx context.Context, a *cmdline.App, steps plan.Plan, update bool) error {
	if err := steps.Conflicts(); err != nil && !update {
		return fmt.Errorf("%w\nSee what it would write with --plan, and replace them with --update", err)
	}
	changed := false
	err := steps.Apply(ctx, func(step plan.Step) {
		changed = true
		fmt.Fprintf(a.Out, "%sd %s\n", step.Action, step.Name)
	})
	switch {
	case err != nil:
		return fmt.Errorf("%w\nThe same command takes up the rest", err)
	case !changed:
		fmt.Fprintln(a.Out, "Everything is in place.")
	}
	return nil
}

func indented(text string) string {
	var b strings.Builder
	for line := range strings.Lines(strings.TrimSpace(text) + "\n") {
		if line != "\n" {
			b.WriteString("    ")
		}
		b.WriteString(line)
	}
	return b.String()
}
