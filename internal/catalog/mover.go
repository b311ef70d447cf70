package catalog

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

const (
	// movesPerNode bounds the snapshots that one draining node uploads at once.
	movesPerNode = 4
	// maxMoves bounds the running sandboxes that are being moved, and again the paused ones, which must not wait for those.
	maxMoves = 32
	// maxMovePause is the longest wait before a move that failed is tried again.
	maxMovePause = 30 * time.Second
	// stuckAfter is how many tries a fault that may pass is given before anyone is told of it.
	stuckAfter = 3
)

var movesTotal = telemetry.API.Counter("yurt_moves_total", "Tries to move a sandbox to another node, by their outcome.", "outcome")

// errNotYet is a try that had nothing to do. It is no failure.
var errNotYet = errors.New("the sandbox is not ready to be moved")

// mover runs the keeper's moves, which take longer than its rounds.
type mover struct {
	*Catalog
	life    context.Context
	end     context.CancelFunc
	working sync.WaitGroup

	mu      sync.Mutex
	efforts map[string]*effort // by sandbox id
}

// effort is what the mover knows of one sandbox that has to move.
type effort struct {
	tenant, nodeID string
	// revision is that of the slot which its try may reserve. It is empty between tries.
	revision string
	paused   bool
	failures int
	next     time.Time
	// problem is set once the failure is not likely to pass by itself.
	problem error
}

func newMover(c *Catalog) *mover {
	m := &mover{Catalog: c, efforts: map[string]*effort{}}
	m.life, m.end = context.WithCancel(impatient(context.Background()))
	return m
}

// close gives the moves that have paused their sandboxes a moment to finish. The next keeper follows up the rest.
func (m *mover) close() {
	m.end()
	done := make(chan struct{})
	go func() {
		defer close(done)
		m.working.Wait()
	}()
	select {
	case <-done:
	case <-time.After(lockTTL):
	}
}

// begin starts the tries that are due and allowed, and forgets the sandboxes that need none.
func (m *mover) begin(records []row[Record]) {
	hosts := m.hosts.cached()
	m.mu.Lock()
	defer m.mu.Unlock()
	efforts, perNode, busy := map[string]*effort{}, map[string]int{}, map[bool]int{}
	note := func(e *effort) {
		if busy[e.paused]++; !e.paused {
			perNode[e.nodeID]++
		}
	}
	for id, e := range m.efforts {
		if e.revision != "" {
			efforts[id] = e
			note(e)
		}
	}
	for _, stored := range records {
		r, h := stored.value, hosts[stored.value.NodeID]
		// A build is left to finish, since a move would cut the command that it is running.
		leaving := r.State == Running && h.draining && h.up && r.Building == ""
		if !living(stored) || (!leaving && !r.Moving()) || efforts[r.ID] != nil {
			continue
		}
		e, paused := m.efforts[r.ID], r.State == Paused
		if e == nil || e.paused != paused || e.nodeID != r.NodeID {
			e = &effort{tenant: r.Tenant, nodeID: r.NodeID, paused: paused}
		}
		efforts[r.ID] = e
		if r.starting() || time.Now().Before(e.next) || busy[paused] >= maxMoves || (!paused && perNode[r.NodeID] >= movesPerNode) {
			continue
		}
		revision := reservedPrefix + randomHex(8)
		e.revision = revision
		note(e)
		m.working.Go(func() { m.conclude(r.ID, e, m.try(*r, revision)) })
	}
	m.efforts = efforts
}

// awaits reports whether a try that is under way may still use a reserved slot.
func (m *mover) awaits(sl *slot) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.efforts {
		if e.revision == sl.revision {
			return true
		}
	}
	return false
}

// try takes a sandbox one move further, from wherever an earlier try or keeper left it.
func (m *mover) try(r Record, revision string) (err error) {
	ctx, cancel := context.WithTimeout(m.life, MaxCreateTime)
	defer cancel()
	ctx, end := telemetry.Trace(ctx, "move")
	defer end(&err)

	asking, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	if r, err = m.genuineRecord(asking, r.Tenant, r.ID); err != nil {
		return err
	}
	r, live, err := m.Describe(asking, r)
	switch {
	case err != nil:
		return err
	case live == nil && r.Moving():
		return m.finishMove(ctx, r)
	case live == nil || live.State != node.Running || !live.Stopped.IsZero():
		return errNotYet
	case r.Moving(): // its pause failed, or was never asked for
		if r, err = m.callOffMove(ctx, r); err != nil {
			return err
		}
	}
	if !m.hosts.cached()[r.NodeID].draining {
		return errNotYet
	}
	return m.evacuate(ctx, r, *live, revision)
}

// genuineRecord is Find for the keeper, which must not move another tenant's sandbox on a record's word either.
func (m *mover) genuineRecord(ctx context.Context, tenant, id string) (Record, error) {
	stored, err := m.storedRow(ctx, tenant, id)
	if err == nil && living(stored) && stored.value.State == Paused && stored.value.Move.Cause == Died {
		err = m.markDied(ctx, *stored.value)
	}
	if err != nil {
		return Record{}, err
	}
	return m.genuine(ctx, []row[Record]{stored})
}

// evacuate pauses a sandbox only once another node has room for it, and all but the last of its data.
func (m *mover) evacuate(ctx context.Context, r Record, live node.Sandbox, revision string) error {
	if err := m.checkShared(ctx, r); err != nil {
		return err
	}
	room, err := m.findRoom(ctx, r, revision)
	if err != nil {
		return err
	}
	if err := m.sendAhead(ctx, r, room); err != nil {
		return err
	}
	if !m.hosts.cached()[r.NodeID].closed {
		return errNotYet // the drain was called off
	}
	return m.carry(ctx, r, live, room)
}

// conclude notes how a try went, and when the next is due.
func (m *mover) conclude(id string, e *effort, err error) {
	code := fault.CodeOf(err)
	overtaken := errors.Is(err, errNotYet) || errors.Is(err, errChanged) || m.life.Err() != nil ||
		code == fault.SandboxNotFound || code == fault.SandboxPaused
	if err == nil || !overtaken {
		movesTotal.WithLabelValues(telemetry.Outcome(err)).Inc()
	}
	m.mu.Lock()
	pause := time.Second
	if err != nil && !overtaken {
		e.failures++
		pause = min(time.Second<<min(e.failures-1, 8), maxMovePause)
		if e.problem == nil || e.problem.Error() != err.Error() {
			m.log.Warn("a sandbox cannot be moved yet", "tenant", e.tenant, "sandbox", id, "node", e.nodeID, "error", err)
		}
		if e.failures >= stuckAfter || code == fault.NoCapacity || code == fault.Unsupported {
			e.problem = err
		}
	}
	stuck := e.paused && e.problem != nil && err != nil && !overtaken
	e.revision, e.next = "", time.Now().Add(pause)
	m.mu.Unlock()

	if stuck {
		m.noteStuck(e.tenant, id, err)
	}
	m.wakeKeeper()
	if err != nil {
		time.AfterFunc(pause, m.wakeKeeper)
	}
}

// noteStuck tells a paused sandbox's user what it waits for.
func (m *mover) noteStuck(tenant, id string, problem error) {
	ctx, cancel := detach(m.life)
	defer cancel()
	reason := "it has left its node, and goes on by itself as soon as it can: " + fault.Public(problem).Message
	_, _ = m.amend(ctx, tenant, id, func(r *Record) error { // or the next try does
		if r.State != Paused || !r.Moving() || r.Pause.Reason == reason {
			return errChanged
		}
		r.Move.Stuck, r.Pause.Reason = true, reason
		return nil
	})
}
