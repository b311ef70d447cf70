package events

import (
	"context"
	"maps"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

const (
	// meterEvery is how often the ledger of a tenant with running sandboxes is written even without an event.
	meterEvery  = 30 * time.Second
	keptMonths  = 36
	monthLayout = "2006-01"
)

// Amount is what sandboxes have reserved, multiplied by the time for which they ran.
type Amount struct {
	VCPUSeconds float64 `json:"vcpu_seconds"`
	GiBSeconds  float64 `json:"gib_seconds"`
}

func (a Amount) Plus(b Amount) Amount {
	return Amount{a.VCPUSeconds + b.VCPUSeconds, a.GiBSeconds + b.GiBSeconds}
}

// months is usage by calendar month in UTC, such as "2030-01".
type months map[string]Amount

// add counts a run of a sandbox that lasted until end.
func (m months) add(r *lifecycle.Record, end time.Time, ran time.Duration) {
	for end = end.UTC(); ran > 0; {
		last := end.Add(-time.Nanosecond)
		first := time.Date(last.Year(), last.Month(), 1, 0, 0, 0, 0, time.UTC)
		part, name := min(ran, end.Sub(first)), first.Format(monthLayout)
		m[name] = m[name].Plus(Amount{part.Seconds() * float64(r.VCPUs), part.Seconds() * float64(r.MemoryMiB) / 1024})
		end, ran = first, ran-part
	}
	for len(m) > keptMonths {
		delete(m, slices.Min(slices.Collect(maps.Keys(m))))
	}
}

func (m months) plus(other months) months {
	sum := months{}
	maps.Copy(sum, m)
	for name, amount := range other {
		sum[name] = sum[name].Plus(amount)
	}
	return sum
}

// Stored is the size of all that a tenant has in the store. At is when it was found to have that size.
type Stored struct {
	Bytes int64     `json:"bytes"`
	At    time.Time `json:"at"`
}

// meter works out what the tenant has used beyond the ledger's events.
func (pb *Publisher) meter(tenant string, l *Ledger) {
	l.Open, l.Running, l.AsOf = months{}, 0, time.Now().UTC()
	byID := map[string]*lifecycle.Record{}
	for _, r := range slices.Concat(pb.Records.Awake(tenant), pb.Records.WithOutbox(tenant)) {
		byID[r.Name] = r.Value
	}
	for _, r := range sorted.Map(byID) {
		ran := r.Account.Ran - l.publishedOf(r).Ran
		if since := r.Account.Since; !since.IsZero() {
			ran += max(0, l.AsOf.Sub(since))
			l.Running++
		}
		l.Open.add(r, l.AsOf, ran)
	}
	if size, measured := pb.Stored()[tenant]; measured {
		l.Stored = size
	}
}

type Usage struct {
	Tenant string
	// Months has keys such as "2030-01", by the calendar in UTC.
	Months map[string]Amount
	// Running is how many sandboxes ran at the time AsOf, up to which they are counted.
	Running int
	AsOf    time.Time
	// Stored is zero until it has been measured.
	Stored Stored
}

func ReadUsage(ctx context.Context, client *nomad.Client, tenant string) (Usage, error) {
	var l Ledger
	_, err := nomadvar.Load(ctx, client, nomadvar.Path{Namespace: tenant, Name: LedgerPrefix + LedgerName}, &l)
	return Usage{Tenant: tenant, Months: l.Settled.plus(l.Open), Running: l.Running, AsOf: l.AsOf, Stored: l.Stored}, err
}

// TenantsWithUsage returns, in order, the tenants that have a ledger which the client may list.
func TenantsWithUsage(ctx context.Context, client *nomad.Client) (tenants []string, _ error) {
	ledgers, _, err := client.Variables().PrefixList(LedgerPrefix+LedgerName, nomadcall.Query(ctx, nomad.AllNamespacesNamespace))
	for _, v := range ledgers {
		tenants = append(tenants, v.Namespace)
	}
	slices.Sort(tenants)
	return slices.Compact(tenants), nomadcall.Failure(err, "list "+LedgerPrefix)
}
