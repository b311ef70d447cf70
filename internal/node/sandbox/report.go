package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// reportTimeout bounds how long a kill waits for a store that is away.
const reportTimeout = 3 * time.Second

// Report says how the VM ended. There is none for a slot, nor for a copy that had been given up.
func (r Record) Report() (_ snapshot.Report, found bool) {
	report := snapshot.Report{Generation: r.Generation, Time: r.EndedAt, Code: r.Outcome.Why, Reason: r.Outcome.Reason}
	if report.Code == lifecycle.Exited {
		report.Reason = fmt.Sprintf("its command exited with status %d", r.Outcome.Code)
	} else if report.Code == "" && r.Paused != nil {
		report.Code, report.Reason, report.Paused, report.Lost = r.Paused.Code, r.Paused.Reason, true, r.Paused.Lost
	}
	return report, r.Status.Is(lifecycle.VMEnded) && report.Code != "" && !r.Still && !r.StartedAt.IsZero()
}

// reporter puts an ended VM's history in the store, where that outlives its allocation.
type reporter struct {
	st    *state
	store *snapshot.Store
}

// due returns the report, if the store still needs it.
func (p *reporter) due() (Record, snapshot.Report, bool) {
	r := p.st.current()
	report, found := r.Report()
	return r, report, found && p.st.identity != nil && !r.Reported
}

func (p *reporter) storeLog() {
	r, report, due := p.due()
	if !due {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
	defer cancel()
	log, _ := json.Marshal(r.Events) // it cannot fail
	sealed := p.st.identity.Tenant.Keyring.SealReport(ctx, p.st.identity.Key, r.ID, report, log)
	if err := p.store.Repository(r.Spec.Tenant).Markers.PutReport(ctx, sealed); err != nil {
		p.st.log.Warn("cannot store the sandbox's log", "error", err)
	}
}

// markEnded does for a plain job's sandbox, of which the API has no record, what the leader does for a pool's.
// Until it succeeds, the sandbox's snapshots stay.
func (p *reporter) markEnded() {
	r, report, due := p.due()
	if !due {
		return
	}
	if r.Spec.Pool == "" {
		ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
		defer cancel()
		if err := p.store.Repository(r.Spec.Tenant).Markers.MarkEnded(ctx, snapshot.Ending{
			Sandbox: r.ID, Time: report.Time, Code: report.Code, Reason: report.Reason,
			KeptUntil: lifecycle.KeptUntil(report.Code, report.Time, lifecycle.DefaultRetention),
			StartedAt: r.StartedAt.UTC(), Machine: r.machine(), Build: r.Build,
		}); err != nil {
			p.st.log.Warn("cannot store the sandbox's end yet", "error", err)
			return
		}
	}
	p.st.mu.Lock()
	defer p.st.mu.Unlock()
	p.st.record.Reported = true
	_ = p.st.record.save(p.st.dir) // or a later process reports it again
}
