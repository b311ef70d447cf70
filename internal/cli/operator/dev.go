package operator

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/dev"
)

func Dev(a *cmdline.App) *cobra.Command {
	options := dev.Options{Stdin: a.In, Stdout: a.Out, Stderr: a.Err}
	var warm int
	cmd := &cobra.Command{
		Use:   "dev [flags] [-- COMMAND...]",
		Short: "Run Nomad, Vault and yurt on this machine",
		Long: `Run Nomad, Vault and yurt's API on loopback until Ctrl-C. It needs Linux and root.
Ctrl-C pauses the sandboxes. The next run has them, with the secrets, jobs and API key.

With a command, run that with the variables of 'yurt env' and with yurt, nomad and
vault on its PATH, then stop everything and exit with the command's status.`,
		Example: `  sudo yurt dev
  sudo yurt dev --warm 8 --allow-private 10.1.0.0/16
  sudo yurt dev --nodes 3 --heartbeat-grace 10s
  sudo yurt dev -- python3 agent.py`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return cmdline.Usagef("unexpected argument %q; a command goes after --", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case !slices.Contains([]string{"auto", "firecracker", "qemu"}, options.VMM):
				return cmdline.Usagef("--vmm is auto, firecracker or qemu, not %q", options.VMM)
			case warm < 0 || options.NodeMemoryMiB < 0:
				return cmdline.Usagef("--warm and --node-memory cannot be negative")
			case options.Nodes < 1 || options.Nodes > dev.MaxNodes || options.APIs < 1 || options.APIs > dev.MaxAPIs:
				return cmdline.Usagef("--nodes is from 1 to %d, and --apis from 1 to %d", dev.MaxNodes, dev.MaxAPIs)
			case options.HeartbeatGrace < 0:
				return cmdline.Usagef("--heartbeat-grace cannot be negative")
			case options.DataDir == "":
				return cmdline.Usagef("--data-dir cannot be empty")
			}
			if cmd.Flags().Changed("warm") {
				options.Warm = &warm
			}
			if options.Command = args; len(args) > 0 {
				cmdline.PassesStatus(cmd)
			}
			status, err := dev.Run(cmd.Context(), options)
			if err == nil && status != 0 {
				return cmdline.ExitStatus(status)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&options.DataDir, "data-dir", dev.DefaultDataDir, "keep all state in `DIR`")
	flags.StringVar(&options.Store, "store", "", "keep snapshots at `URL`: a directory, or s3://BUCKET/PREFIX (default: store in the data directory)")
	flags.StringVar(&options.VMM, "vmm", "auto", "firecracker, qemu, or auto: Firecracker where there is KVM")
	flags.IntVar(&warm, "warm", 0, "keep `N` sandboxes warm (default: as the pool has it, at first 2)")
	flags.StringVar(&options.Template, "template", "", "the `NAME` of the pool's template (default: as the pool has it, at first base)")
	flags.IntVar(&options.Nodes, "nodes", 1, "run `N` Nomad clients, which share the store")
	flags.IntVar(&options.APIs, "apis", 1, "run `N` replicas of the API")
	flags.IntVar(&options.NodeMemoryMiB, "node-memory", 0, "offer sandboxes this many `MiB` on each node (default: the machine's)")
	flags.DurationVar(&options.HeartbeatGrace, "heartbeat-grace", 0, "have Nomad call a node down after it is silent for `DURATION` (default 5m)")
	flags.StringArrayVar(&options.NodeNetns, "node-netns", nil, "run the next node at `ADDRESS=PATH`, a loopback address in a network namespace (for tests of partitions)")
	flags.BoolVar(&options.HA, "ha", false, "run three Nomad servers and three Vault servers, in a new data directory (for tests of failover)")
	_, _ = flags.MarkHidden("node-netns"), flags.MarkHidden("ha")
	flags.StringSliceVar(&options.AllowPrivate, "allow-private", nil, "let policies allow the private range `CIDR` (repeatable)")
	flags.StringSliceVar(&options.Resolvers, "resolver", nil, "resolve sandboxes' names at `ADDRESS[:PORT]` (repeatable; default: as the machine does)")
	flags.StringVar(&options.UpstreamCA, "upstream-ca", "", "also trust the CAs in `FILE` for the servers that sandboxes reach")
	flags.StringVar(&options.UpstreamProxy, "upstream-proxy", "", "send sandboxes' traffic through the HTTP proxy at `URL`")
	flags.StringVar(&options.Listen, "listen", "", "serve the API at `HOST:PORT` (default: 127.0.0.1:4640, or another port if that is taken)")
	wildcardFlags(cmd, &options.Domain, &options.TLSListen, &options.TLSCert, &options.TLSKey)
	return cmd
}

// wildcardFlags adds the flags that `yurt dev` passes on to `yurt api`.
func wildcardFlags(cmd *cobra.Command, domain, listen, cert, key *string) {
	flags := cmd.Flags()
	flags.StringVar(domain, "domain", "", "serve api.DOMAIN and PORT-ID.DOMAIN under the wildcard `DOMAIN`")
	flags.StringVar(listen, "tls-listen", "", "also serve HTTPS, at `HOST:PORT`")
	flags.StringVar(cert, "tls-cert", "", "the PEM `FILE` with the HTTPS certificate and its chain")
	flags.StringVar(key, "tls-key", "", "the PEM `FILE` with that certificate's key")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if given := *listen != ""; given != (*cert != "") || given != (*key != "") {
			return cmdline.Usagef("--tls-listen, --tls-cert and --tls-key go together")
		}
		return nil
	}
}

func Env(a *cmdline.App) *cobra.Command {
	var dataDir string
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Print the variables that point clients at yurt dev",
		Long: `Print shell commands that point yurt, the E2B SDKs, nomad and vault at the running
'yurt dev'. They hold administrators' tokens, so only root and the user who ran sudo get them.`,
		Example: `  eval "$(yurt env)"`,
		RunE: func(*cobra.Command, []string) error {
			vars, err := dev.Find(dataDir)
			if err != nil {
				return err
			}
			if a.JSON {
				return a.PrintJSON(vars)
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
	return a.JSONFlag(cmd)
}
