package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/install"
	"github.com/yurt-sandbox/yurt/jobs"
	"github.com/yurt-sandbox/yurt/vault"
)

func init() { register(groupOperate, installCommand) }

func installCommand(a *App) *cobra.Command {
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
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := how.check(); err != nil {
				return err
			}
			switch {
			case only != "" && how != planFlags{}:
				return usagef("--print changes nothing, and goes without --plan, --update and --json")
			case only == "pool":
				_, err := fmt.Fprint(a.Out, jobs.Pool)
				return err
			case only != "" && only != "client" && only != "api" && only != "node":
				return usagef("--print takes client, api, node or pool")
			}
			cluster, err := a.cluster(namespace)
			if err != nil {
				return err
			}
			settings, err := given.settings(cmd, a, cluster)
			if err != nil {
				return err
			}
			if only != "" {
				return a.printInstallFile(cluster, settings, only)
			}
			return a.install(cmd.Context(), cluster, settings, how)
		},
	}
	cmd.Flags().SortFlags = false
	how.add(cmd)
	cmd.Flags().StringVar(&only, "print", "", "print one `FILE` and change nothing: client (Nomad's config), or the job api, node or pool")
	a.systemNamespaceFlag(cmd, &namespace)
	given.add(cmd)
	return cmd
}

func (a *App) install(ctx context.Context, cluster install.Cluster, settings install.Settings, how planFlags) error {
	client, err := cluster.ClientConfig(settings)
	if err != nil {
		return err
	}
	steps, err := cluster.Plan(ctx, settings)
	switch {
	case err != nil:
		return err
	case how.json:
		return a.printJSON(map[string]any{"steps": steps, "client_config": client, "ports": settings.Ports()})
	case !how.plan:
		return a.applyPlan(ctx, steps, how.update)
	}
	fmt.Fprintf(a.Out, "Each Nomad client that is to run sandboxes needs nomad-driver-yurt in its plugin_dir, and:\n\n%s\n", indented(client))
	rows := [][]string{{"FROM", "TO", "TCP PORT", "USE"}}
	for _, port := range settings.Ports() {
		rows = append(rows, []string{port.From, port.To, port.Port, port.Use})
	}
	if err := a.printTable(rows); err != nil {
		return err
	}
	fmt.Fprintln(a.Out)
	return a.printPlan(steps)
}

func (a *App) printInstallFile(cluster install.Cluster, settings install.Settings, which string) error {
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

// systemNamespaceFlag adds the flag that names an installation.
func (a *App) systemNamespaceFlag(cmd *cobra.Command, namespace *string) {
	*namespace = cmp.Or(a.Getenv("YURT_SYSTEM_NAMESPACE"), install.DefaultNamespace)
	cmd.Flags().Var(textFlag("NAME", namespace), "system-namespace",
		"the Nomad namespace of yurt's own jobs; by default YURT_SYSTEM_NAMESPACE, or "+install.DefaultNamespace)
}

// cluster returns an operator's way to Nomad and Vault, from the variables that their commands read.
func (a *App) cluster(namespace string) (install.Cluster, error) {
	client, err := a.nomadClient()
	if err != nil {
		return install.Cluster{}, err
	}
	config, token, err := a.vaultLogin()
	if err != nil {
		return install.Cluster{}, err
	}
	return install.Cluster{Nomad: client, Namespace: namespace, Vault: config, VaultToken: token}, nil
}

// vaultLogin reads the variables that the vault command does.
func (a *App) vaultLogin() (vault.Config, string, error) {
	if a.Getenv("VAULT_ADDR") == "" {
		return vault.Config{}, "", errors.New("VAULT_ADDR is not set, and this verb talks to Vault")
	}
	token := a.Getenv("VAULT_TOKEN")
	if home := cmp.Or(a.Getenv("HOME"), a.Getenv("USERPROFILE")); token == "" && home != "" {
		saved, _ := os.ReadFile(filepath.Join(home, ".vault-token"))
		token = strings.TrimSpace(string(saved))
	}
	if token == "" {
		return vault.Config{}, "", errors.New("there is no Vault token: set VAULT_TOKEN, or run `vault login`")
	}
	return vault.Config{Address: a.Getenv("VAULT_ADDR"), CACert: a.Getenv("VAULT_CACERT"), Namespace: a.Getenv("VAULT_NAMESPACE")}, token, nil
}
