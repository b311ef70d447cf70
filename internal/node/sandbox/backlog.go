package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	backlogFile = "backlog.json"
	// The pages that a guest is waiting for have the link to the store to themselves until it is awake, and for a head start
	// after that. A first command touches about as many pages as the waking did, so that is as long again, within these bounds.
	minHeadStart, maxHeadStart = 3 * time.Second, 30 * time.Second
)

// backlog fetches the memory that a VM has resumed without. It is the VM's vmm.Fetcher, and tries
// again for as long as the store fails, since the guest can only wait for a page or get a wrong one.
type backlog struct {
	st   *state
	vm   *vm
	node *Shared
	// fetcher is nil for a VM that has all its memory. The start's steps set it.
	fetcher *snapshot.Fetcher
	// damage is why the VM was killed, if a pack in the store is corrupt.
	damage atomic.Pointer[string]

	mu sync.Mutex
	// supplying is set until the VM has all its packs, and wholePacks once those are to be fetched.
	supplying, wholePacks bool
	// failing counts the fetches whose last try failed with failure. Of those, the guest is waiting for starving.
	failing, starving int
	failure           error
	changed           wait.Bell
}

func (b *backlog) use(list snapshot.Backlog) (err error) {
	b.fetcher, err = b.node.Store.Repository(b.st.spec.Tenant).Fetcher(b.node.Cache, list)
	return err
}

// begin stores the list, so that a restarted plugin can go on with it.
func (b *backlog) begin(list snapshot.Backlog) error {
	if err := b.use(list); err != nil {
		return err
	}
	return atomicfile.WriteVolatileJSON(filepath.Join(b.st.dir, backlogFile), list, 0o600)
}

// recover goes on with what an earlier process left to fetch.
func (b *backlog) recover(context.Context) error {
	data, err := os.ReadFile(filepath.Join(b.st.dir, backlogFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var list snapshot.Backlog
	if err := errors.Join(err, json.Unmarshal(data, &list)); err != nil {
		return err
	}
	if err := b.use(list); err != nil {
		return err
	}
	b.supply()
	return nil
}

// supply serves the VM in the background, until that has all its memory or ends.
func (b *backlog) supply() {
	b.change(func() { b.supplying = true })
	go func(began time.Time) {
		_ = b.st.awaitReady(b.st.life)
		b.st.sleep(min(max(time.Since(began), minHeadStart), maxHeadStart))
		b.hurry()
	}(time.Now())
	go func() {
		for st := b.st; !st.ended(); st.sleep(time.Second) {
			err := b.node.VMM.Finder.(vmm.OnDemand).Supply(st.life, b.vm.spec(), b)
			switch {
			case err == nil:
				_ = os.Remove(filepath.Join(st.dir, backlogFile)) // or the next process finds that nothing is left to do
				b.change(func() { b.supplying = false })
				return
			case errors.Is(err, layer.ErrDamaged):
				// No snapshot of this VM could ever be taken. As after any crash, its disk is saved.
				b.damage.Store(new(fault.Public(err).Message))
				b.vm.kill()
				b.change(func() { b.supplying = false })
				return
			case !st.ended():
				st.log.Warn("cannot supply the VM with its memory", "error", err)
			}
		}
	}()
}

func (b *backlog) pending() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.supplying
}

func (b *backlog) hurry() { b.change(func() { b.wholePacks = true }) }

func (b *backlog) change(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
	b.changed.Ring()
}

// until calls done with mu held.
func (b *backlog) until(ctx context.Context, done func() bool) error {
	for {
		b.mu.Lock()
		changed, isDone := b.changed.Next(), done()
		if b.mu.Unlock(); isDone {
			return nil
		}
		if err := wait.Until(ctx, changed); err != nil {
			return err
		}
	}
}

// finish is for a save, which moves the VM's hold and so lets the collector have the packs of the backlog.
func (b *backlog) finish(ctx context.Context) (failure error) {
	b.hurry()
	err := b.until(ctx, func() bool {
		if b.supplying && b.failing > 0 {
			failure = b.explain("cannot be saved until its node has fetched all its memory")
		}
		return !b.supplying || failure != nil
	})
	return errors.Join(failure, err)
}

// starved returns an error while the guest is waiting for a page that the store does not give.
func (b *backlog) starved() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.starving == 0 {
		return nil
	}
	return b.explain("is waiting for a part of its memory, and goes on once its node has that")
}

// explain needs mu held.
func (b *backlog) explain(what string) error {
	return fault.New(fault.Unavailable, "sandbox %s %s: %s", b.st.id, what, fault.Public(b.failure).Message)
}

func (b *backlog) Packs() []string { return b.fetcher.Packs() }

func (b *backlog) Open(ctx context.Context, pack string) (file *os.File, err error) {
	if err := b.until(ctx, func() bool { return b.wholePacks }); err != nil {
		return nil, err
	}
	err = b.retry(ctx, false, func() (err error) { file, err = b.fetcher.Open(ctx, pack); return err })
	return file, err
}

func (b *backlog) Range(ctx context.Context, pack string, offset, length int64) (data []byte, err error) {
	err = b.retry(ctx, true, func() (err error) { data, err = b.fetcher.Range(ctx, pack, offset, length); return err })
	return data, err
}

// retry fails only when ctx ends, or for a pack that is corrupt. The sandbox's log tells of the first failure, and of the end of the last.
func (b *backlog) retry(ctx context.Context, guestWaits bool, try func() error) error {
	err := try()
	settled := func() bool { return err == nil || errors.Is(err, layer.ErrDamaged) }
	if settled() || ctx.Err() != nil {
		return err
	}
	count := func(by int) (failing int) {
		b.change(func() {
			if b.failing += by; guestWaits {
				b.starving += by
			}
			if failing = b.failing; by > 0 {
				b.failure = err
			}
		})
		return failing
	}
	if count(1) == 1 {
		b.st.warn("The node cannot fetch the rest of the sandbox's memory, and keeps trying; the sandbox waits if it needs any of that", err)
	}
	for pauses := wait.Backoff(wait.Glance, retryPause); !settled() && wait.For(ctx, pauses.NextBackOff()) == nil; {
		err = try()
	}
	if count(-1) == 0 && err == nil {
		b.st.event("The node can fetch the sandbox's memory again")
	}
	return err
}
