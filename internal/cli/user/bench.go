package user

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/internal/bench"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

func Bench(a *cmdline.App) *cobra.Command {
	o := bench.Options{Command: []string{"/bin/echo", "hello"}, Rounds: 20, Batch: 8, FileMiB: 32}
	var create createOptions
	var out string
	cmd := &cobra.Command{
		Use:   "bench [flags] [-- COMMAND [ARG...]]",
		Short: "Measure how fast this installation is",
		Long: `Measure this installation through its API, with your own template and command.

The command must print something and succeed. By default it is /bin/echo hello.
A run needs room for one sandbox more than --batch. It destroys its sandboxes and
deletes its snapshots, also when it is interrupted.`,
		Example: `  yurt bench --only create,command --rounds 200
  yurt bench --template my-agent --out results -- python3 -c 'print(1)'`,
		Args: cobra.ArbitraryArgs,
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, argv []string) error {
			if len(argv) > 0 {
				o.Command = argv
			}
			if o.Gap < 0 {
				return cmdline.Usagef("--gap must not be negative")
			}
			if out != "" {
				if err := os.MkdirAll(out, 0o755); err != nil {
					return fmt.Errorf("--out: %w", err)
				}
			}
			o.Sandbox = create.filledIn()
			report, err := runBench(ctx, a, c, o)
			if len(report.Results) == 0 {
				return err
			}
			if !a.JSON {
				fmt.Fprintf(a.Out, "%s\n\n", format.Printable(report.Title()))
			}
			return errors.Join(a.Show(report, bench.Table(report.Results)), saveReport(out, report), err)
		}),
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.Var(cmdline.FuncFlag("MEASURE", func(text string) error {
		for name := range strings.SplitSeq(text, ",") {
			if !slices.Contains(bench.Measures(), name) {
				return fmt.Errorf("choose among %s", strings.Join(bench.Measures(), ", "))
			}
			o.Only = append(o.Only, name)
		}
		return nil
	}), "only", "take only these: "+strings.Join(bench.Measures(), ", "))
	flags.Var(countFlag(&o.Rounds), "rounds", "samples of create and command; the others get a quarter as many (default 20)")
	flags.Var(countFlag(&o.Batch), "batch", "sandboxes in a fork, in a burst and at idle (default 8)")
	flags.Var(countFlag(&o.FileMiB), "file-mib", "size of the file (default 32)")
	flags.DurationVar(&o.Gap, "gap", time.Second, "wait this long before each start, for the pool to fill again")
	flags.Var(cmdline.TextFlag("DIR", &out), "out", "also write bench.txt, bench.json and the chart bench.svg there")
	a.JSONFlag(cmd)
	createFlags(a, cmd, &create)
	return cmd
}

// runBench shows progress on one line of a terminal, or else a line for each measure.
func runBench(ctx context.Context, a *cmdline.App, c *client.Client, o bench.Options) (bench.Report, error) {
	const clearLine = "\r\x1b[K"
	_, watched := terminal(a.Err)
	o.Progress = func(measure string, round, rounds int) {
		if watched {
			fmt.Fprintf(a.Err, "%s%s: %d of %d", clearLine, measure, round, rounds)
		} else if round == 1 {
			fmt.Fprintf(a.Err, "%s...\n", measure)
		}
	}
	if watched {
		defer fmt.Fprint(a.Err, clearLine)
	}
	signals, release := catchSignals()
	defer release()
	ctx, stop := untilSignal(ctx, signals)
	defer stop()
	return bench.Run(ctx, c, o)
}

func saveReport(dir string, report bench.Report) error {
	if dir == "" {
		return nil
	}
	var table, encoded, chart bytes.Buffer
	fmt.Fprintf(&table, "%s\n\n", format.Printable(report.Title()))
	err := errors.Join(format.WriteTable(&table, bench.Table(report.Results)), format.WriteJSON(&encoded, report, "  "), report.WriteChart(&chart))
	for name, content := range map[string]*bytes.Buffer{"bench.txt": &table, "bench.json": &encoded, "bench.svg": &chart} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content.Bytes(), 0o644))
	}
	return err
}
