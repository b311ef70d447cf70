package operator

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api"
	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/version"
	"github.com/yurt-sandbox/yurt/vault"
)

func API(a *cmdline.App) *cobra.Command {
	config := api.Config{Version: version.String()}
	var inVault vault.Config
	var identityFile string
	cmd := &cobra.Command{
		Use:   "api",
		Short: "Serve the HTTP API",
		Long: `Serve yurt's /v1 and E2B's routes. 'yurt dev' and the job of 'yurt install' run this for you.

It finds Nomad through the NOMAD_* variables that the nomad command reads, with a token
that has the ACL role yurt-api. It finds Vault through VAULT_ADDR,
VAULT_CACERT and VAULT_NAMESPACE, with --vault-identity or a VAULT_TOKEN that has the
policy yurt-api. Certificates are read again when their files change.`,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			files := []string{config.NodeCA, config.NodeCert, config.NodeKey}
			if (config.LinkDir == "" && slices.Contains(files, "")) || (config.LinkDir != "" && strings.Join(files, "") != "") {
				return cmdline.Usagef("give either --link-dir, or --link-ca, --link-cert and --link-key: nodes answer only over mutual TLS")
			}
			if config.Vault, err = openVault(cmd.Context(), a, inVault, identityFile); err != nil {
				return err
			}
			config.Nomad, config.Logger = nomad.DefaultConfig(), slog.New(slog.NewTextHandler(a.Err, nil))
			slog.SetDefault(config.Logger)
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return api.Serve(ctx, config)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&config.Listen, "listen", "127.0.0.1:4640", "serve plain HTTP at `HOST:PORT`, or not at all if that is empty")
	wildcardFlags(cmd, &config.Domain, &config.TLSListen, &config.TLSCert, &config.TLSKey)
	flags.StringVar(&config.LinkDir, "link-dir", "", "take the certificate for the link to the nodes from Vault, and keep it renewed in `DIR`")
	flags.StringVar(&config.NodeCA, "link-ca", "", "the PEM `FILE` with the CA of the link to the nodes")
	flags.StringVar(&config.NodeCert, "link-cert", "", "the PEM `FILE` with the API's certificate for that link")
	flags.StringVar(&config.NodeKey, "link-key", "", "the PEM `FILE` with that certificate's key")
	flags.StringVar(&config.Store, "store", "", "the nodes' snapshot store: a `LOCATION` such as /srv/yurt/store or s3://BUCKET/PREFIX")
	flags.StringVar(&config.OperatorTenant, "operator-tenant", "", "the `TENANT` whose keys may build and remove shared templates")
	auditFlags(a, cmd, &config.Audit)
	flags.StringVar(&config.MetricsListen, "metrics-listen", "", "serve /metrics, /healthz and /readyz at `HOST:PORT`, which tenants should not reach")
	flags.StringVar(&config.OTLPEndpoint, "otlp-endpoint", "", "send traces to the OTLP/HTTP collector at `URL`; by default OTEL_EXPORTER_OTLP_ENDPOINT")
	flags.StringVar(&identityFile, "vault-identity", "", "log in to Vault with the workload identity in `FILE`, in place of VAULT_TOKEN")
	mountFlags(cmd, &inVault.JWTMount, &inVault.KVMount, &inVault.PKIMount)
	return cmd
}

func auditFlags(a *cmdline.App, cmd *cobra.Command, config *auditlog.Config) {
	config.Authorization = a.Getenv("YURT_AUDIT_AUTHORIZATION")
	config.Sinks = []string{"stdout"}
	var given []string
	cmd.Flags().Var(cmdline.FuncFlag("SINK", func(sink string) error {
		given = append(given, sink)
		if config.Sinks = given; slices.Equal(given, []string{"off"}) {
			config.Sinks = nil
		}
		return nil
	}), "audit", "write the audit log to stdout (the default), /A/FILE, syslog, syslog+tcp://HOST:PORT, an https:// URL, or off (repeatable)")
	cmd.Flags().BoolVar(&config.Lossy, "audit-lossy", false, "when an audit sink stays down, drop entries in place of refusing requests")
}

func mountFlags(cmd *cobra.Command, jwt, kv, pki *string) {
	flags := cmd.Flags()
	flags.StringVar(jwt, "vault-jwt-mount", "jwt-nomad", "the `PATH` of the auth method that trusts Nomad")
	flags.StringVar(kv, "vault-kv-mount", "secret", "the `PATH` of the KV version 2 engine that keeps secrets")
	flags.StringVar(pki, "vault-pki-mount", "yurt-link", "the `PATH` of the PKI engine for the link between API and nodes")
}

// openVault adds the VAULT_* variables to config, which names the mounts, and logs the API in.
func openVault(ctx context.Context, a *cmdline.App, config vault.Config, identityFile string) (*vault.API, error) {
	config.Address = cmp.Or(a.Getenv("VAULT_ADDR"), "https://127.0.0.1:8200")
	config.CACert, config.Namespace = a.Getenv("VAULT_CACERT"), a.Getenv("VAULT_NAMESPACE")
	if identityFile != "" {
		return vault.LoginAPI(ctx, config, identityFile)
	}
	token := a.Getenv("VAULT_TOKEN")
	if token == "" {
		return nil, errors.New("VAULT_TOKEN is not set; the API needs a token with the policy yurt-api, or --vault-identity")
	}
	return vault.NewAPI(config, token)
}
