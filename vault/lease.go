package vault

import (
	"context"
	"net/http"
	"time"

	"github.com/hashicorp/vault/api"
)

const (
	// maxRenewalGap bounds how long a lease that an operator revoked goes unnoticed.
	maxRenewalGap = time.Minute
	minRenewalGap = 250 * time.Millisecond
	// maxLeaseMargin is the most time that a request is given to arrive before its lease ends.
	maxLeaseMargin = 30 * time.Second
)

// lease is a dynamic secret. It is replaced, never changed.
type lease struct {
	reply *api.Secret
	ends  time.Time
}

func (l *lease) term() time.Duration { return time.Duration(l.reply.LeaseDuration) * time.Second }

func (l *lease) usable() bool { return time.Until(l.ends) > min(l.term()/5, maxLeaseMargin) }

// leased returns the data of t's lease on path, or nil if it has no usable one.
func (t *token) leased(path string) *api.Secret {
	if known, ok := t.leases.Load(path); ok && known.(*lease).usable() {
		return known.(*lease).reply
	}
	return nil
}

// readOrLease reads path. If the reply is a lease, it keeps that, and returns it from then on.
func (s *Session) readOrLease(ctx context.Context, path string) (reply *api.Secret, err error) {
	err = s.do(ctx, func(ctx context.Context, t *token) error {
		if reply = t.leased(path); reply != nil {
			return nil
		}
		if _, static := s.unleased.Load(path); static {
			if reply, err = t.vault.ReadWithContext(ctx, path); err == nil && reply != nil && reply.LeaseID != "" {
				s.unleased.Delete(path) // another engine has taken the path over
			}
			return err
		}
		// Requests that arrive together share one lease.
		if err := s.busy.Acquire(ctx, 1); err != nil {
			return err
		}
		defer s.busy.Release(1)
		if reply = t.leased(path); reply != nil {
			return nil
		}
		// Vault makes the lease even if the guest hangs up, so wait for it, or each try would add one.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
		defer cancel()
		asked := time.Now()
		if reply, err = t.vault.ReadWithContext(ctx, path); err != nil || reply == nil {
			return err
		}
		if reply.LeaseID == "" {
			s.unleased.Store(path, true)
			return nil
		}
		l := &lease{reply: reply}
		l.ends = asked.Add(l.term())
		t.leases.Store(path, l)
		s.scheduleRenewal()
		return nil
	})
	return reply, err
}

// scheduleRenewal sets the timer for the token and its leases, if it has any. busy is held.
func (s *Session) scheduleRenewal() {
	if s.renewal != nil {
		s.renewal.Stop()
	}
	t := s.token.Load()
	if t == nil {
		return
	}
	gap, needed := maxRenewalGap, false
	if until := time.Until(t.renewAt); until > 0 { // else a renewal has just failed
		gap = min(gap, until)
	}
	for _, known := range t.leases.Range {
		gap, needed = min(gap, known.(*lease).term()/3), true
	}
	if needed {
		s.renewal = time.AfterFunc(max(gap, minRenewalGap), s.renew)
	}
}

// renew extends the token and its leases. What cannot be extended is forgotten, and taken anew
// when a request next needs it.
func (s *Session) renew() {
	_ = s.busy.Acquire(context.Background(), 1) // fails only when its context ends
	defer s.busy.Release(1)
	if s.closed.Load() {
		return
	}
	defer s.scheduleRenewal()
	ctx, cancel := context.WithTimeout(context.Background(), nodeTimeout)
	defer cancel()
	if err := s.renewToken(ctx); err != nil {
		s.cfg.Logger.Warn("cannot renew the sandbox's Vault token", "error", err)
	}
	if t := s.token.Load(); t != nil {
		for path, known := range t.leases.Range {
			s.renewLease(ctx, t, path.(string), known.(*lease))
		}
	}
}

func (s *Session) renewLease(ctx context.Context, t *token, path string, l *lease) {
	if time.Now().After(l.ends) {
		t.leases.Delete(path)
		return
	}
	if !l.reply.Renewable {
		return
	}
	asked := time.Now()
	reply, err := t.vault.WriteWithContext(ctx, "sys/leases/renew", object{"lease_id": l.reply.LeaseID})
	switch {
	case hasStatus(err, http.StatusBadRequest, http.StatusForbidden):
		t.leases.Delete(path)
	case err != nil || reply == nil:
		s.cfg.Logger.Warn("cannot renew a lease", "path", path, "error", err)
	default:
		t.leases.Store(path, &lease{l.reply, asked.Add(time.Duration(reply.LeaseDuration) * time.Second)})
	}
}
