// Package operator has the commands that run yurt, or that talk to Nomad, Vault and the store with an operator's tokens.
package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/install"
	"github.com/yurt-sandbox/yurt/internal/plan"
	"github.com/yurt-sandbox/yurt/vault"
)

// NomadClient returns the client of an operator's verb, from the variables that the nomad command reads.
// It has no namespace: every call names its own.
func NomadClient(a *cmdline.App) (*nomad.Client, error) {
	if a.Getenv("NOMAD_ADDR") == "" {
		return nil, fmt.Errorf("NOMAD_ADDR is not set, and this verb talks to Nomad.\n%s", cmdline.StartHint)
	}
	insecure, err := strconv.ParseBool(cmp.Or(a.Getenv("NOMAD_SKIP_VERIFY"), "false"))
	if err != nil {
		return nil, fmt.Errorf("NOMAD_SKIP_VERIFY: %w", err)
	}
	client, err := nomad.NewClient(&nomad.Config{
		Address:  a.Getenv("NOMAD_ADDR"),
		Region:   a.Getenv("NOMAD_REGION"),
		SecretID: a.Getenv("NOMAD_TOKEN"),
		HttpAuth: nomad.DefaultConfig().HttpAuth,
		TLSConfig: &nomad.TLSConfig{
			CACert:        a.Getenv("NOMAD_CACERT"),
			CAPath:        a.Getenv("NOMAD_CAPATH"),
			ClientCert:    a.Getenv("NOMAD_CLIENT_CERT"),
			ClientKey:     a.Getenv("NOMAD_CLIENT_KEY"),
			TLSServerName: a.Getenv("NOMAD_TLS_SERVER_NAME"),
			Insecure:      insecure,
		},
	})
	if err != nil {
		return nil, fmt.Errorf("check the NOMAD_* variables: %w", err)
	}
	return client, nil
}

func withNomad(a *cmdline.App, run func(ctx context.Context, c *nomad.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := NomadClient(a)
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, args)
	}
}

func tenantFlag(a *cmdline.App, cmd *cobra.Command, tenant *string) {
	*tenant = cmp.Or(a.Getenv("NOMAD_NAMESPACE"), nomad.DefaultNamespace)
	cmd.Flags().Var(cmdline.TextFlag("TENANT", tenant), "tenant", `the tenant; by default NOMAD_NAMESPACE, or "default"`)
}

func RefusedByNomad(err error) bool { return nomadcall.Status(err) == http.StatusForbidden }

// SystemNamespaceFlag adds the flag that names an installation.
func SystemNamespaceFlag(a *cmdline.App, cmd *cobra.Command, namespace *string) {
	*namespace = cmp.Or(a.Getenv("YURT_SYSTEM_NAMESPACE"), install.DefaultNamespace)
	cmd.Flags().Var(cmdline.TextFlag("NAME", namespace), "system-namespace",
		"the Nomad namespace of yurt's own jobs; by default YURT_SYSTEM_NAMESPACE, or "+install.DefaultNamespace)
}

// NewCluster returns an operator's way to Nomad and Vault, from the variables that their commands read.
func NewCluster(a *cmdline.App, namespace string) (install.Cluster, error) {
	client, err := NomadClient(a)
	if err != nil {
		return install.Cluster{}, err
	}
	config, token, err := vaultLogin(a)
	return install.Cluster{Nomad: client, Namespace: namespace, Vault: config, VaultToken: token}, err
}

// vaultLogin reads the variables that the vault command does.
func vaultLogin(a *cmdline.App) (vault.Config, string, error) {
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
