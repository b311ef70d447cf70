package nomadvar

import (
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	lockPath = "yurt/keeper"
	// LockTTL is the least that Nomad allows.
	LockTTL   = 10 * time.Second
	lockDelay = time.Second
	lockRetry = time.Second
	// lockRecheck is how long a replica believes that an unchanged Variable is still locked.
	lockRecheck = time.Minute
	// LockRewrite is how often the holder takes the lock anew. Nomad cannot encrypt a locked
	// Variable again, so `nomad operator root keyring rotate -full` waits for such a write.
	LockRewrite = 5 * time.Minute
)

// Lock is one replica's side of the lock in a namespace.
type Lock struct {
	Nomad        *nomad.Client
	Log          *slog.Logger
	Namespace    string
	RewriteAfter time.Duration

	// ID is set while it is held, and taken is since when.
	ID    string
	taken time.Time
	// The last refusal came at refusedAt, with the Variable at refusedIndex.
	refusedIndex uint64
	refusedAt    time.Time
}

// Run calls work whenever this replica holds the lock, until ctx ends. It ends work's context
// when the lock may be lost. Two holders at once would waste work and break nothing.
func (l *Lock) Run(ctx context.Context, work func(context.Context)) {
	warned := false
	for pause := time.Duration(0); wait.For(ctx, pause) == nil; pause = lockRetry {
		err := l.Try(ctx)
		if err != nil && !warned {
			l.Log.Warn("cannot ask for the keeper's lock", "error", err)
		}
		if warned = err != nil; l.ID != "" {
			l.lead(ctx, work)
		}
	}
}

// Try asks for the lock only if it may be free, since even a refused attempt is a write to Nomad's log. Only a management
// token is shown whether a Variable is locked, so Try goes by the Variable's index, which a release or a lapse changes.
func (l *Lock) Try(ctx context.Context) error {
	ctx, cancel := nomadcall.Detach(ctx)
	defer cancel()
	current, _, err := l.Nomad.Variables().Peek(lockPath, nomadcall.Query(ctx, l.Namespace))
	if err != nil || (current != nil && current.ModifyIndex == l.refusedIndex && time.Since(l.refusedAt) < lockRecheck) {
		return nomadcall.Failure(err, "read "+lockPath)
	}
	if err = l.Acquire(ctx); nomadcall.Status(err) != http.StatusConflict {
		return nomadcall.Failure(err, "lock "+lockPath)
	}
	if current != nil {
		l.refusedIndex, l.refusedAt = current.ModifyIndex, time.Now()
	}
	return nil
}

func (l *Lock) Acquire(ctx context.Context) error {
	lock, _, err := l.Nomad.Variables().AcquireLock(&nomad.Variable{
		Namespace: l.Namespace,
		Path:      lockPath,
		Lock:      &nomad.VariableLock{TTL: LockTTL.String(), LockDelay: lockDelay.String()},
		// A rotation of Nomad's keyring also stops at a Variable that has no items.
		Items: nomad.VariableItems{VersionItem: strconv.Itoa(formatVersion)},
	}, nomadcall.Write(ctx, l.Namespace))
	if err == nil {
		l.ID, l.taken = lock.LockID(), time.Now()
	}
	return err
}

func (l *Lock) held() *nomad.Variable {
	return &nomad.Variable{Namespace: l.Namespace, Path: lockPath, Lock: &nomad.VariableLock{ID: l.ID}}
}

// Release gives the lock up. If that fails, the lock lapses.
func (l *Lock) Release(ctx context.Context) {
	if l.ID != "" {
		_, _, _ = l.Nomad.Variables().ReleaseLock(l.held(), nomadcall.Write(ctx, l.Namespace))
	}
	l.ID = ""
}

// Renew extends the lock by LockTTL. If the lock was taken more than RewriteAfter ago, it releases it and acquires it again.
func (l *Lock) Renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, LockTTL/2)
	defer cancel()
	_, _, err := l.Nomad.Variables().RenewLock(l.held(), nomadcall.Write(ctx, l.Namespace))
	if err != nil || time.Since(l.taken) < l.RewriteAfter {
		return err
	}
	// Work goes on meanwhile. Another replica rarely gets in between, and then takes over as usual.
	l.Release(ctx)
	return l.Acquire(ctx)
}

// lead runs work, and renews the lock, until ctx ends or the lock is lost.
func (l *Lock) lead(ctx context.Context, work func(context.Context)) {
	l.Log.Info("this replica keeps the pools")
	workCtx, stop := context.WithCancel(ctx)
	var working sync.WaitGroup
	working.Go(func() { work(workCtx) })

	for renewed := time.Now(); wait.For(ctx, LockTTL/4) == nil; {
		asked := time.Now()
		if err := l.Renew(ctx); err == nil {
			renewed = asked
		} else if l.ID == "" || nomadcall.Status(err) == http.StatusConflict || time.Since(renewed) > LockTTL {
			l.Log.Warn("lost the keeper's lock", "error", err)
			break
		}
	}
	stop()
	working.Wait()

	releaseCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), LockTTL/2)
	defer cancel()
	l.Release(releaseCtx)
}

func NewLock(client *nomad.Client, log *slog.Logger, namespace string) *Lock {
	return &Lock{Nomad: client, Log: log, Namespace: namespace, RewriteAfter: LockRewrite}
}
