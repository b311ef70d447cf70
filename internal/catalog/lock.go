package catalog

import (
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	lockPath = "yurt/keeper"
	// lockTTL is the least that Nomad allows.
	lockTTL   = 10 * time.Second
	lockDelay = time.Second
	lockRetry = time.Second
	// lockRecheck is how long a replica believes that an unchanged Variable is still locked.
	lockRecheck = time.Minute
	// lockRewrite is how often the holder takes the lock anew. Nomad cannot encrypt a locked
	// Variable again, so `nomad operator root keyring rotate -full` waits for such a write.
	lockRewrite = 5 * time.Minute
)

// keeperLock is one replica's hold on, or wait for, the lock in a namespace.
type keeperLock struct {
	nomad        *nomad.Client
	log          *slog.Logger
	namespace    string
	rewriteAfter time.Duration

	// id is set while it is held, and taken is since when.
	id    string
	taken time.Time
	// The last refusal came at refusedAt, with the Variable at refusedIndex.
	refusedIndex uint64
	refusedAt    time.Time
}

// withLock runs work whenever this replica holds the lock in a namespace, until ctx ends. It ends
// work's context when the lock is in doubt. Two holders at once would waste work and break nothing.
func (c *Catalog) withLock(ctx context.Context, namespace string, work func(context.Context)) {
	(&keeperLock{nomad: c.nomad, log: c.log, namespace: namespace, rewriteAfter: lockRewrite}).run(ctx, work)
}

func (l *keeperLock) run(ctx context.Context, work func(context.Context)) {
	warned := false
	for pause := time.Duration(0); wait.For(ctx, pause) == nil; pause = lockRetry {
		err := l.try(ctx)
		if err != nil && !warned {
			l.log.Warn("cannot ask for the keeper's lock", "error", err)
		}
		if warned = err != nil; l.id != "" {
			l.hold(ctx, work)
		}
	}
}

// try asks for the lock if it may be free. Even a refused attempt is a write to Nomad's log, and only
// a management token is shown whether a Variable is locked. But a release or a lapse changes its index.
func (l *keeperLock) try(ctx context.Context) error {
	ctx, cancel := detach(ctx)
	defer cancel()
	current, _, err := l.nomad.Variables().Peek(lockPath, query(ctx, l.namespace))
	if err != nil || (current != nil && current.ModifyIndex == l.refusedIndex && time.Since(l.refusedAt) < lockRecheck) {
		return nomadFailure(err, "read "+lockPath)
	}
	if err = l.acquire(ctx); statusOf(err) != http.StatusConflict {
		return nomadFailure(err, "lock "+lockPath)
	}
	if current != nil {
		l.refusedIndex, l.refusedAt = current.ModifyIndex, time.Now()
	}
	return nil
}

func (l *keeperLock) acquire(ctx context.Context) error {
	lock, _, err := l.nomad.Variables().AcquireLock(&nomad.Variable{
		Namespace: l.namespace,
		Path:      lockPath,
		Lock:      &nomad.VariableLock{TTL: lockTTL.String(), LockDelay: lockDelay.String()},
		// A rotation of Nomad's keyring also stops at a Variable that has no items.
		Items: nomad.VariableItems{versionItem: strconv.Itoa(formatVersion)},
	}, write(ctx, l.namespace))
	if err == nil {
		l.id, l.taken = lock.LockID(), time.Now()
	}
	return err
}

func (l *keeperLock) held() *nomad.Variable {
	return &nomad.Variable{Namespace: l.namespace, Path: lockPath, Lock: &nomad.VariableLock{ID: l.id}}
}

// release gives the lock up. If that fails, the lock lapses.
func (l *keeperLock) release(ctx context.Context) {
	if l.id != "" {
		_, _, _ = l.nomad.Variables().ReleaseLock(l.held(), write(ctx, l.namespace))
	}
	l.id = ""
}

func (l *keeperLock) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, lockTTL/2)
	defer cancel()
	_, _, err := l.nomad.Variables().RenewLock(l.held(), write(ctx, l.namespace))
	if err != nil || time.Since(l.taken) < l.rewriteAfter {
		return err
	}
	// Work goes on meanwhile. Another replica rarely gets in between, and then takes over as usual.
	l.release(ctx)
	return l.acquire(ctx)
}

func (l *keeperLock) hold(ctx context.Context, work func(context.Context)) {
	l.log.Info("this replica keeps the pools")
	workCtx, stop := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(workCtx)
	}()

	for renewed := time.Now(); wait.For(ctx, lockTTL/4) == nil; {
		asked := time.Now()
		if err := l.renew(ctx); err == nil {
			renewed = asked
		} else if l.id == "" || statusOf(err) == http.StatusConflict || time.Since(renewed) > lockTTL {
			l.log.Warn("lost the keeper's lock", "error", err)
			break
		}
	}
	stop()
	<-done

	releaseCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lockTTL/2)
	defer cancel()
	l.release(releaseCtx)
}
