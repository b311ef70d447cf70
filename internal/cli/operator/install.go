package operator

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/install"
	"github.com/yurt-sandbox/yurt/jobs"
)

func Install(a *cmdline.App) *cobra.Command {
	var namespace, only string
	var how planFlags
	var given installFlags
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Set yurt up on your Nomad and Vault",
		Long: `Make the mounts, roles and policies that yurt needs, and run its two jobs. What is there
already is reused. If anything differs from what yurt would write, nothing is changed.

It reads the NOMAD_* and VAULT_* variables, and needs an administrator's token for each.
The settings are kept in Nomad, so a later run needs only the flags that change.`,
		Example: `  yurt install --plan --store 's3://BUCKET/yurt?credentials=vault'
  yurt install --store 's3://BUCKET/yurt?credentials=vault'
  yurt install --print client > /etc/nomad.d/yurt.hcl
  yurt install --update         # after an upgrade`,
		Args: cmdline.Takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := how.check(); err != nil {
				return err
			}
			switch {
			case only != "" && how != planFlags{}:
				return cmdline.Usagef("--print changes nothing, and goes without --plan, --update and --json")
			case only == "pool":
				_, err := fmt.Fprint(a.Out, jobs.Pool)
				return err
			case only != "" && only != "client" && only != "api" && only != "node":
				return cmdline.Usagef("--print takes client, api, node or pool")
			}
			cluster, err := NewCluster(a, namespace)
			if err != nil {
				return err
			}
			settings, err := given.settings(cmd, a, cluster)
			if err != nil {
				return err
			}
			if only != "" {
				return printInstallFile(a, cluster, settings, only)
			}
			return runInstall(cmd.Context(), a, cluster, settings, how)
		},
	}
	cmd.Flags().SortFlags = false
	how.add(cmd)
	cmd.Flags().StringVar(&only, "print", "", "print one `FILE` and change nothing: client (Nomad's config), or the job api, node or pool")
	SystemNamespaceFlag(a, cmd, &namespace)
	given.add(cmd)
	return cmd
}

func runInstall(ctx context.Context, a *cmdline.App, cluster install.Cluster, settings install.Settings, how planFlags) error {
	client, err := cluster.ClientConfig(settings)
	if err != nil {
		return err
	}
	steps, err := cluster.Plan(ctx, settings)
	switch {
	case err != nil:
		return err
	case how.json:
		return a.PrintJSON(map[string]any{"steps": steps, "client_config": client, "ports": settings.Ports()})
	case !how.plan:
		return applyPlan(ctx, a, steps, how.update)
	}
	fmt.Fprintf(a.Out, "Each Nomad client that is to run sandboxes needs nomad-driver-yurt in its plugin_dir, and:\n\n%s\n", indented(client))
	rows := [][]string{{"FROM", "TO", "TCP PORT", "USE"}}
	for _, port := range settings.Ports() {
		rows = append(rows, []string{port.From, port.To, port.Port, port.Use})
	}
	if err := format.WriteTable(a.Out, rows); err != nil {
		return err
	}
	fmt.Fprintln(a.Out)
	return printPlan(a, steps)
}

func printInstallFile(a *cmdline.App, cluster install.Cluster, settings install.Settings, which string) error {
	text, err := cluster.ClientConfig(settings)
	if err != nil {
		return err
	}
	switch which {
	case "api":
		text = cluster.APIJob(settings).HCL()
	case "node":
		text = cluster.NodeJob().HCL()
	}
	_, err = fmt.Fprint(a.Out, text)
	return err
}
