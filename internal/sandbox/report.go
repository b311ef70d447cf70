package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// reportTimeout bounds how long a kill waits for a store that is away.
const reportTimeout = 3 * time.Second

// report says how the VM ended. There is none for a slot, nor for a copy that had been given up.
func (r record) report() (_ snapshot.Report, found bool) {
	report := snapshot.Report{Generation: r.Generation, Time: r.EndedAt, Code: r.Outcome.Why, Reason: r.Outcome.Reason}
	if report.Code == lifecycle.Exited {
		report.Reason = fmt.Sprintf("its command exited with status %d", r.Outcome.Code)
	} else if report.Code == "" && r.Paused != nil {
		report.Code, report.Reason, report.Paused, report.Lost = r.Paused.Code, r.Paused.Reason, true, r.Paused.Lost
	}
	return report, r.State == ended && report.Code != "" && !r.Still && !r.StartedAt.IsZero()
}

// Report implements nodeapi.Node.
func (h *Host) Report(_ context.Context, query nodeapi.LogQuery) (snapshot.Report, error) {
	if s := h.latestOf(query.ID); s != nil && s.spec.Tenant == query.Tenant {
		if report, found := s.current().report(); found {
			return report, nil
		}
	}
	return snapshot.Report{}, errNotFound(query.ID)
}

// storeLog puts an ended VM's report and log in the store, where they outlive its allocation.
func (s *Sandbox) storeLog() {
	r := s.current()
	report, found := r.report()
	if !found || s.timeline == nil || r.Reported {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
	defer cancel()
	log, _ := json.Marshal(r.Events) // it cannot fail
	sealed := s.timeline.tenant.keyring.SealReport(ctx, s.timeline.key, s.id, report, log)
	if err := s.host.store.Repository(s.spec.Tenant).Markers.PutReport(ctx, sealed); err != nil {
		s.log.Warn("cannot store the sandbox's log", "error", err)
	}
}

// markEnded does for a plain job's sandbox, which has no record, what the keeper does for a pool's.
// Until it succeeds, the sandbox's snapshots stay.
func (s *Sandbox) markEnded() {
	r := s.current()
	report, found := r.report()
	if !found || s.timeline == nil || r.Reported {
		return
	}
	if r.Spec.Pool == "" {
		ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
		defer cancel()
		machine, _ := s.describe(ctx) // the VMM's name may be missing
		if err := s.host.store.Repository(s.spec.Tenant).Markers.MarkEnded(ctx, snapshot.Ending{
			Sandbox: s.id, Time: report.Time, Code: report.Code, Reason: report.Reason,
			KeptUntil: lifecycle.KeptUntil(report.Code, report.Time, lifecycle.DefaultRetention),
			StartedAt: r.StartedAt.UTC(), Machine: machine, Build: r.Build,
		}); err != nil {
			s.log.Warn("cannot store the sandbox's end yet", "error", err)
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record.Reported = true
	_ = s.record.save(s.dir) // or a later process reports it again
}

// StoredEvents implements nodeapi.Node.
func (h *Host) StoredEvents(ctx context.Context, query nodeapi.LogQuery) (events []nodeapi.Event, _ error) {
	t, err := h.borrowTimeline(query.Tenant)
	if err == nil {
		err = h.checkKey(ctx, t)
	}
	if err != nil {
		return nil, err
	}
	log, err := t.tenant.keyring.OpenLog(ctx, t.key, query.ID)
	if log != nil && json.Unmarshal(log, &events) != nil {
		return nil, fault.New(fault.Unsupported, "this node cannot read the stored log of sandbox %s; upgrade its plugin", query.ID)
	}
	return events, err
}
