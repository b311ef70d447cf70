package operator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/control/events"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
)

// tenantUsage is what --json prints. Its Amount is the sum of its months.
type tenantUsage struct {
	Tenant string `json:"tenant"`
	events.Amount
	Months      map[string]events.Amount `json:"months"`
	Running     int                      `json:"running"`
	StoredBytes *int64                   `json:"stored_bytes"`
	AsOf        time.Time                `json:"as_of,omitzero"`
}

func usageCommand(a *cmdline.App) *cobra.Command {
	var month string
	cmd := &cobra.Command{
		Use:   "usage [TENANT...]",
		Short: "Show vCPU-seconds, GiB-seconds and stored bytes",
		Example: `  yurt tenant usage                       every tenant that has used something
  yurt tenant usage acme --month 2030-01  one tenant in one month`,
		Args: cobra.ArbitraryArgs,
		RunE: withNomad(a, func(ctx context.Context, c *nomad.Client, tenants []string) (err error) {
			for _, tenant := range tenants {
				// A name that is mistyped must not pass for a tenant that has used nothing.
				if _, _, err := c.Namespaces().Info(tenant, nomadcall.Query(ctx, "")); err != nil {
					return fmt.Errorf("tenant %q: %w; `yurt tenant list` shows the tenants", tenant, err)
				}
			}
			if len(tenants) == 0 {
				if tenants, err = events.TenantsWithUsage(ctx, c); err != nil {
					return usageFailure(err)
				}
			}
			all := []tenantUsage{}
			rows := [][]string{{"TENANT", "VCPU-SECONDS", "GIB-SECONDS", "STORED", "RUNNING", "AS OF"}}
			for _, tenant := range tenants {
				usage, err := events.ReadUsage(ctx, c, tenant)
				if err != nil {
					return usageFailure(err)
				}
				u := usageIn(usage, month)
				all, rows = append(all, u), append(rows, u.row())
			}
			return a.Show(all, rows)
		}),
	}
	cmd.Flags().Var(cmdline.FuncFlag("YYYY-MM", func(text string) error {
		if _, err := time.Parse("2006-01", text); err != nil {
			return errors.New("want a month such as 2030-01")
		}
		month = text
		return nil
	}), "month", "count only this month, by the calendar in UTC")
	return a.JSONFlag(cmd)
}

// usageFailure leaves out the control plane's advice, which is for the API's token.
func usageFailure(err error) error {
	if cause := errors.Unwrap(err); cause != nil {
		return fmt.Errorf("%w; check NOMAD_ADDR, and that NOMAD_TOKEN may read the Variables yurt/ledger/*", cause)
	}
	return err
}

func usageIn(usage events.Usage, month string) tenantUsage {
	u := tenantUsage{Tenant: usage.Tenant, Months: map[string]events.Amount{}, Running: usage.Running, AsOf: usage.AsOf}
	for _, name := range slices.Sorted(maps.Keys(usage.Months)) {
		if month == "" || month == name {
			u.Months[name], u.Amount = usage.Months[name], u.Plus(usage.Months[name])
		}
	}
	if !usage.Stored.At.IsZero() {
		u.StoredBytes = &usage.Stored.Bytes
	}
	return u
}

func (u tenantUsage) row() []string {
	stored := "-"
	if u.StoredBytes != nil {
		stored = format.Bytes(*u.StoredBytes)
	}
	return []string{u.Tenant, fmt.Sprintf("%.0f", u.VCPUSeconds), fmt.Sprintf("%.0f", u.GiBSeconds), stored, strconv.Itoa(u.Running), format.OptionalTime(u.AsOf)}
}
