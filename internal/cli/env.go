package cli

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/dev"
)

func init() { register(groupOperate, envCommand) }

func envCommand(a *App) *cobra.Command {
	var dataDir string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Print the variables that point clients at yurt dev",
		Long: `Print shell commands that point yurt, the E2B SDKs, nomad and vault at the running
'yurt dev'. They hold administrators' tokens, so only root and the user who ran sudo get them.`,
		Example: `  eval "$(yurt env)"`,
		Args:    takes(),
		RunE: func(*cobra.Command, []string) error {
			vars, err := dev.Find(dataDir)
			if err != nil {
				return err
			}
			if asJSON {
				return a.printJSON(vars)
			}
			for _, name := range slices.Sorted(maps.Keys(vars)) {
				if _, err := fmt.Fprintf(a.Out, "export %s=%s\n", dev.ShellQuote(name), dev.ShellQuote(vars[name])); err != nil {
					return err
				}
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "the `DIR` of the yurt dev that is meant, if several run")
	jsonFlag(cmd, &asJSON)
	return cmd
}
