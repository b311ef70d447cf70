package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api"
)

func (a *App) auditFlags(cmd *cobra.Command, config *api.AuditConfig) {
	config.Authorization = a.Getenv("YURT_AUDIT_AUTHORIZATION")
	config.Sinks = []string{"stdout"}
	var given []string
	cmd.Flags().Var(funcFlag{"SINK", func(sink string) error {
		given = append(given, sink)
		if config.Sinks = given; slices.Equal(given, []string{"off"}) {
			config.Sinks = nil
		}
		return nil
	}}, "audit", "write the audit log to stdout (the default), /A/FILE, syslog, syslog+tcp://HOST:PORT, an https:// URL, or off (repeatable)")
	cmd.Flags().BoolVar(&config.Lossy, "audit-lossy", false, "when an audit sink stays down, drop entries in place of refusing requests")
}
