package operator

import (
	"cmp"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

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
			client, err := cluster.ClientConfig(settings) // which also checks the settings
			if err != nil {
				return err
			}
			switch only {
			case "client":
				_, err = fmt.Fprint(a.Out, client)
			case "api":
				_, err = fmt.Fprint(a.Out, cluster.APIJob(settings).HCL())
			case "node":
				_, err = fmt.Fprint(a.Out, cluster.NodeJob().HCL())
			default:
				err = runInstall(cmd.Context(), a, cluster, settings, client, how)
			}
			return err
		},
	}
	cmd.Flags().SortFlags = false
	how.add(cmd)
	cmd.Flags().StringVar(&only, "print", "", "print one `FILE` and change nothing: client (Nomad's config), or the job api, node or pool")
	SystemNamespaceFlag(a, cmd, &namespace)
	given.add(cmd)
	return cmd
}

func runInstall(ctx context.Context, a *cmdline.App, cluster install.Cluster, settings install.Settings, client string, how planFlags) error {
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

type installFlags struct {
	install.Settings
	jwksCAFile string
}

func (f *installFlags) add(cmd *cobra.Command) {
	usual, flags := install.Cluster{}.Complete(install.Settings{}), cmd.Flags()
	flags.StringVar(&f.Store, "store", "", "where snapshots go: a `URL` such as s3://BUCKET/PREFIX, or a shared directory")
	mountFlags(cmd, &f.JWTMount, &f.KVMount, &f.PKIMount)
	flags.StringVar(&f.VaultAddress, "vault-address", "", "the `URL` at which Nomad's clients reach Vault; at first VAULT_ADDR")
	flags.StringVar(&f.VaultCAFile, "vault-ca-file", "", "the `PATH` of Vault's CA on those clients; at first VAULT_CACERT")
	flags.StringVar(&f.JWKSURL, "jwks-url", "", "the `URL` of Nomad's keys; by default what the auth method has, or else under NOMAD_ADDR")
	flags.StringVar(&f.jwksCAFile, "jwks-ca", "", "the PEM `FILE` with the CA of that URL; by default NOMAD_CACERT")
	flags.DurationVar(&f.LinkTTL, "link-ttl", usual.LinkTTL, "how long the certificates of API and nodes are valid")
	flags.IntVar(&f.NodePort, "node-port", usual.NodePort, "the `PORT` at which nodes serve the API; their metrics take the next")
	flags.BoolVar(&f.NodeJob, "node-job", true, "run the job yurt-node; with --node-job=false that is left to you")
	flags.IntVar(&f.Replicas, "replicas", 2, "how many replicas of the API run, each on a client of its own; with 0 its job is left to you")
	flags.IntVar(&f.APIPort, "api-port", usual.APIPort, "the `PORT` that callers use")
	flags.BoolVar(&f.APITLS, "api-tls", false, "serve HTTPS there, with tls_cert and tls_key of the Variable nomad/jobs/yurt-api")
	flags.StringVar(&f.APIDriver, "api-driver", usual.APIDriver, "the `DRIVER` of the API's job: exec or raw_exec")
	flags.StringVar(&f.APIBinary, "api-binary", usual.APIBinary, "the `PATH` of yurt on the API's clients")
	flags.StringVar(&f.APINodePool, "api-node-pool", usual.APINodePool, "the node `POOL` of the API's job")
	flags.StringArrayVar(&f.APIArgs, "api-arg", nil, "one more `ARGUMENT` of 'yurt api', such as --api-arg=--domain=example.com; repeatable, and replaces the last run's")
}

// settings are those of the last install, with the flags that were given. At the first, they are the flags.
func (f *installFlags) settings(cmd *cobra.Command, a *cmdline.App, cluster install.Cluster) (install.Settings, error) {
	s, err := cluster.Settings(cmd.Context())
	if errors.Is(err, install.ErrNotInstalled) {
		s = f.Settings
		if s.VaultCAFile == "" && cluster.Vault.CACert != "" {
			if s.VaultCAFile, err = filepath.Abs(cluster.Vault.CACert); err != nil {
				return s, err
			}
		}
	} else if err != nil {
		return s, err
	}
	for name, take := range map[string]func(){
		"store":           func() { s.Store = f.Store },
		"vault-jwt-mount": func() { s.JWTMount = f.JWTMount },
		"vault-kv-mount":  func() { s.KVMount = f.KVMount },
		"vault-pki-mount": func() { s.PKIMount = f.PKIMount },
		"vault-address":   func() { s.VaultAddress = f.VaultAddress },
		"vault-ca-file":   func() { s.VaultCAFile = f.VaultCAFile },
		"link-ttl":        func() { s.LinkTTL = f.LinkTTL },
		"node-port":       func() { s.NodePort = f.NodePort },
		"node-job":        func() { s.NodeJob = f.NodeJob },
		"replicas":        func() { s.Replicas = f.Replicas },
		"api-port":        func() { s.APIPort = f.APIPort },
		"api-tls":         func() { s.APITLS = f.APITLS },
		"api-driver":      func() { s.APIDriver = f.APIDriver },
		"api-binary":      func() { s.APIBinary = f.APIBinary },
		"api-node-pool":   func() { s.APINodePool = f.APINodePool },
		"api-arg":         func() { s.APIArgs = slices.DeleteFunc(f.APIArgs, func(arg string) bool { return arg == "" }) },
	} {
		if cmd.Flags().Changed(name) {
			take()
		}
	}
	s.JWKSURL = cmp.Or(f.JWKSURL, strings.TrimSuffix(a.Getenv("NOMAD_ADDR"), "/")+"/.well-known/jwks.json")
	s.Repoint = f.JWKSURL != "" || f.jwksCAFile != "" // asked for by name, and still only with --update
	if s.JWKSCA, err = readCertificates(cmp.Or(f.jwksCAFile, a.Getenv("NOMAD_CACERT"))); err != nil {
		return s, err
	}
	// An operator whose machine trusts Vault's CA by itself must not take it from the API's job.
	ca, err := readCertificates(cluster.Vault.CACert)
	s.VaultCA = cmp.Or(ca, s.VaultCA)
	return cluster.Complete(s), err
}

// readCertificates returns "" for no path. It leaves out any key in the file, since the text goes into a job.
func readCertificates(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	var bundle []byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			bundle = append(bundle, pem.EncodeToMemory(block)...)
		}
	}
	if bundle == nil {
		return "", fmt.Errorf("%s holds no PEM certificate", path)
	}
	return string(bundle), nil
}
