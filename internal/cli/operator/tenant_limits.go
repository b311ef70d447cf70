package operator

import (
	"context"
	"errors"
	"strconv"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
)

// limitKind is how one limit is typed, stored and shown.
type limitKind struct {
	name, flag, value, usage string
	field                    func(*quota.Limits) **int64
	parse                    func(string) (int64, error)
	format                   func(int64) string
}

var limitKinds = []limitKind{
	{
		quota.LimitSandboxes, "sandboxes", "count", "how many may run at once",
		func(l *quota.Limits) **int64 { return &l.Sandboxes }, parseCount, formatCount,
	},
	{
		quota.LimitMemory, "memory", "size", "the memory of all that run, such as 64G",
		func(l *quota.Limits) **int64 { return &l.MemoryMiB }, parseMiB, func(mib int64) string { return format.Bytes(mib << 20) },
	},
	{
		quota.LimitStored, "stored", "size", "snapshots, templates and uploads in the store, such as 500G",
		func(l *quota.Limits) **int64 { return &l.StoredBytes },
		func(text string) (int64, error) { mib, err := parseMiB(text); return mib << 20, err }, format.Bytes,
	},
	{
		quota.LimitRate, "rate", "count", "requests with an API key, each second, to each replica of the API",
		func(l *quota.Limits) **int64 { return &l.RequestsPerSecond }, parseCount, formatCount,
	},
}

func parseCount(text string) (int64, error) {
	count, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, errors.New(`want a whole number, or "none"`)
	}
	return int64(count), nil
}

func formatCount(count int64) string { return strconv.FormatInt(count, 10) }

func parseMiB(text string) (int64, error) {
	var size cmdline.SizeFlag
	if text == "0" {
		return 0, nil
	}
	err := size.Set(text)
	return int64(size), err
}

func tenantLimitsCommand(a *cmdline.App) *cobra.Command {
	var changes []func(*quota.Limits)
	cmd := &cobra.Command{
		Use:   "limits TENANT [flags]",
		Short: "Show or change a tenant's limits",
		Long: `Show a tenant's limits, or change those that flags name. "none" lifts a limit, and 0 allows
nothing. A request over a limit is answered with 429. Lowering one ends no sandbox.`,
		Example: `  yurt tenant limits acme --sandboxes 50 --memory 64G --stored 500G --rate 100
  yurt tenant limits acme --rate none`,
		RunE: withNomad(a, func(ctx context.Context, c *nomad.Client, args []string) error {
			limits, err := applyLimits(ctx, c, args[0], changes)
			if err != nil {
				return auth.AsOperator(err, args[0])
			}
			rows := [][]string{{"LIMIT", "VALUE"}}
			for _, kind := range limitKinds {
				shown := "none"
				if value := *kind.field(&limits); value != nil {
					shown = kind.format(*value)
				}
				rows = append(rows, []string{kind.name, shown})
			}
			return a.Show(limits, rows)
		}),
	}
	cmd.Flags().SortFlags = false
	for _, kind := range limitKinds {
		cmd.Flags().Var(cmdline.FuncFlag(kind.value, func(text string) (err error) {
			var value *int64
			if text != "none" {
				value = new(int64)
				*value, err = kind.parse(text)
			}
			changes = append(changes, func(l *quota.Limits) { *kind.field(l) = value })
			return err
		}), kind.flag, kind.usage)
	}
	return a.JSONFlag(cmd)
}

func applyLimits(ctx context.Context, c *nomad.Client, tenant string, changes []func(*quota.Limits)) (quota.Limits, error) {
	if err := auth.CheckTenant(ctx, c, tenant); err != nil {
		return quota.Limits{}, err
	}
	if len(changes) == 0 {
		return quota.ReadLimits(ctx, c, tenant)
	}
	return quota.ChangeLimits(ctx, c, tenant, func(l *quota.Limits) {
		for _, change := range changes {
			change(l)
		}
	})
}
