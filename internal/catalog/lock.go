package catalog

import (
	"context"
	"net/http"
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
)

// withLock runs work whenever this replica holds the lock in a namespace, until ctx ends. It ends
// work's context when the lock is in doubt. Two holders at once would waste work and break nothing.
func (c *Catalog) withLock(ctx context.Context, namespace string, work func(context.Context)) {
	warned := false
	for pause := time.Duration(0); wait.For(ctx, pause) == nil; pause = lockRetry {
		lock, err := c.acquire(ctx, namespace)
		if err != nil && !warned {
			c.log.Warn("cannot ask for the keeper's lock", "error", err)
		}
		if warned = err != nil; lock != nil {
			c.hold(ctx, lock, work)
		}
	}
}

// acquire returns nil and no error if another replica holds the lock.
func (c *Catalog) acquire(ctx context.Context, namespace string) (*nomad.Variable, error) {
	ctx, cancel := detach(ctx)
	defer cancel()
	// A read first, since even a refused attempt is a write to Nomad's log.
	current, _, err := c.nomad.Variables().Peek(lockPath, query(ctx, namespace))
	if err != nil || (current != nil && current.Lock != nil) {
		return nil, nomadFailure(err, "read "+lockPath)
	}
	lock, _, err := c.nomad.Variables().AcquireLock(&nomad.Variable{
		Namespace: namespace,
		Path:      lockPath,
		Lock:      &nomad.VariableLock{TTL: lockTTL.String(), LockDelay: lockDelay.String()},
	}, write(ctx, namespace))
	if statusOf(err) == http.StatusConflict {
		return nil, nil
	}
	return lock, nomadFailure(err, "lock "+lockPath)
}

func (c *Catalog) hold(ctx context.Context, lock *nomad.Variable, work func(context.Context)) {
	c.log.Info("this replica keeps the pools")
	held := &nomad.Variable{Namespace: lock.Namespace, Path: lock.Path, Lock: &nomad.VariableLock{ID: lock.LockID()}}
	workCtx, stop := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(workCtx)
	}()

	for renewed := time.Now(); wait.For(ctx, lockTTL/4) == nil; {
		asked := time.Now()
		renewCtx, cancel := context.WithTimeout(ctx, lockTTL/2)
		_, _, err := c.nomad.Variables().RenewLock(held, write(renewCtx, held.Namespace))
		cancel()
		if err == nil {
			renewed = asked
		} else if statusOf(err) == http.StatusConflict || time.Since(renewed) > lockTTL {
			c.log.Warn("lost the keeper's lock", "error", err)
			break
		}
	}
	stop()
	<-done

	// If this fails, the lock lapses.
	releaseCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lockTTL/2)
	defer cancel()
	_, _, _ = c.nomad.Variables().ReleaseLock(held, write(releaseCtx, held.Namespace))
}
