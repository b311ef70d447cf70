package cli

import (
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api"
)

func init() { register(groupOperate, apiCommand) }

func apiCommand(a *App) *cobra.Command {
	config := api.Config{Version: version()}
	var login apiLogin
	cmd := &cobra.Command{
		Use:   "api",
		Short: "Serve the HTTP API",
		Long: `Serve yurt's /v1 and E2B's routes. 'yurt dev' and the job of 'yurt install' run this for you.

It finds Nomad through the NOMAD_* variables that the nomad command reads, with a token
that has the ACL role yurt-api. It finds Vault through VAULT_ADDR,
VAULT_CACERT and VAULT_NAMESPACE, with --vault-identity or a VAULT_TOKEN that has the
policy yurt-api. Certificates are read again when their files change.`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			files := []string{config.NodeCA, config.NodeCert, config.NodeKey}
			if (config.LinkDir == "" && slices.Contains(files, "")) || (config.LinkDir != "" && strings.Join(files, "") != "") {
				return usagef("give either --link-dir, or --link-ca, --link-cert and --link-key: nodes answer only over mutual TLS")
			}
			if config.Vault, err = login.open(cmd.Context(), a); err != nil {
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
	a.auditFlags(cmd, &config.Audit)
	flags.StringVar(&config.MetricsListen, "metrics-listen", "", "serve /metrics, /healthz and /readyz at `HOST:PORT`, which tenants should not reach")
	flags.StringVar(&config.OTLPEndpoint, "otlp-endpoint", "", "send traces to the OTLP/HTTP collector at `URL`; by default OTEL_EXPORTER_OTLP_ENDPOINT")
	login.flags(cmd)
	return cmd
}
