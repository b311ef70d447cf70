// Package drain moves sandboxes off the nodes that are being drained. It also resumes every other sandbox
// that was paused without its user's wish: by a preemption, a reboot or a recovery.
package drain

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pause"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/sorted"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// movesPerNode bounds the snapshots that one draining node uploads at once.
	movesPerNode = 4
	// maxMoves bounds the moves under way. Running and paused sandboxes count apart, so that paused ones never wait for
	// uploads.
	maxMoves = 32
	// maxMovePause is the longest wait before a move that failed is tried again.
	maxMovePause = 30 * time.Second
	// stuckAfter is how many tries a fault that may pass is given before anyone is told of it.
	stuckAfter = 3
)

var movesTotal = telemetry.API.Counter("yurt_moves_total", "Tries to move a sandbox to another node, by their outcome.", "outcome")

// errNotYet is a try that had nothing to do. It is no failure.
var errNotYet = errors.New("the sandbox is not ready to be moved")

// Mover runs the leader's moves, which take longer than its rounds.
type Mover struct {
	Nomad   *nomad.Client
	Records *records.Mirror
	Tracker *tracker.Tracker
	Pauser  *pause.Controller
	Claimer *claim.Claimer
	Nodes   *cluster.Nodes
	Jobs    *cluster.Jobs
	Store   *snapshot.Store
	Log     *slog.Logger
	// Namespace is that of the leader's lock, where the blockers are stored. With none they are not.
	Namespace string
	// Wake asks the leader for a round.
	Wake func()

	life      context.Context
	end       context.CancelFunc
	working   sync.WaitGroup
	published map[string]Blocker // by node id; nil until read

	mu    sync.Mutex
	moves map[string]*move // by sandbox id
}

// New completes a Mover whose exported fields are set.
func New(m *Mover) *Mover {
	m.life, m.end = context.WithCancel(tracker.WithoutWaiting(context.Background()))
	return m
}

// move is what the mover knows of one sandbox that has to move.
type move struct {
	tenant, nodeID string
	// revision labels the slot that the current try may reserve. It is empty between tries.
	revision string
	paused   bool
	failures int
	pauses   backoff.BackOff
	next     time.Time
	// problem is set once the failure is not likely to pass by itself.
	problem error
}

// Round starts the moves that are due, without waiting for them, and stores a Blocker for each node whose moves are stuck.
func (m *Mover) Round(ctx context.Context, s *pool.Overview, rows []records.Row) error {
	m.begin(rows)
	return errors.Join(m.abandonStopped(ctx, s), m.publishBlockers(ctx))
}

// Close gives the moves that have paused their sandboxes a moment to finish. The next leader follows up the rest.
func (m *Mover) Close() {
	m.end()
	wait.AtMost(nomadvar.LockTTL, m.working.Wait)
}

// begin starts the tries that are due and allowed, and forgets the sandboxes that need none.
func (m *Mover) begin(rows []records.Row) {
	hosts := m.Nodes.Hosts.Cached()
	m.mu.Lock()
	defer m.mu.Unlock()
	moves, perNode, busy := map[string]*move{}, map[string]int{}, map[bool]int{}
	note := func(e *move) {
		if busy[e.paused]++; !e.paused {
			perNode[e.nodeID]++
		}
	}
	for id, e := range m.moves {
		if e.revision != "" {
			moves[id] = e
			note(e)
		}
	}
	for _, stored := range rows {
		r, h := stored.Value, hosts[stored.Value.NodeID]
		// A build is left to finish, since a move would cut the command that it is running.
		leaving := r.State() == lifecycle.Running && h.Draining && h.Up && r.Building == ""
		if !records.Living(stored) || (!leaving && !r.Moving()) || moves[r.ID] != nil {
			continue
		}
		e, paused := m.moves[r.ID], r.State() == lifecycle.Paused
		if e == nil || e.paused != paused || e.nodeID != r.NodeID {
			e = &move{tenant: r.Tenant, nodeID: r.NodeID, paused: paused, pauses: wait.Backoff(time.Second, maxMovePause)}
		}
		moves[r.ID] = e
		if r.Starting() || time.Now().Before(e.next) || busy[paused] >= maxMoves || (!paused && perNode[r.NodeID] >= movesPerNode) {
			continue
		}
		revision := pool.ReservedPrefix + hexid.Random(8)
		e.revision = revision
		note(e)
		m.working.Go(func() { m.conclude(r.ID, e, m.Try(*r, revision)) })
	}
	m.moves = moves
}

// Awaits reports whether a try that is under way may still use a reserved slot.
func (m *Mover) Awaits(sl *pool.Slot) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.moves {
		if e.revision == sl.Revision {
			return true
		}
	}
	return false
}

// Try makes one attempt at a sandbox's move, from wherever an earlier try or leader left it.
func (m *Mover) Try(r lifecycle.Record, revision string) (err error) {
	ctx, cancel := context.WithTimeout(m.life, spec.MaxCreateTime)
	defer cancel()
	ctx, end := telemetry.Trace(ctx, "move")
	defer end(&err)

	asking, cancel := context.WithTimeout(ctx, 2*nomadcall.Timeout)
	defer cancel()
	if r, err = m.verifiedRecord(asking, r.Tenant, r.ID); err != nil {
		return err
	}
	r, live, err := m.Tracker.Describe(asking, r)
	switch {
	case err != nil:
		return err
	case live == nil && r.Moving():
		return m.Pauser.FinishMove(ctx, r)
	case live == nil || live.State != nodeapi.Running || !live.Stopped.IsZero():
		return errNotYet
	case r.Moving(): // its pause failed, or was never asked for
		if r, err = m.Pauser.CallOffMove(ctx, r); err != nil {
			return err
		}
	}
	if !m.Nodes.Hosts.Cached()[r.NodeID].Draining {
		return errNotYet
	}
	return m.evacuate(ctx, r, *live, revision)
}

// verifiedRecord reads a record and has Tracker.Verified confirm it. A namespace's administrator can write any record there,
// and must not get another tenant's sandbox moved by naming it.
func (m *Mover) verifiedRecord(ctx context.Context, tenant, id string) (lifecycle.Record, error) {
	stored, err := m.Records.StoredRow(ctx, tenant, id)
	if err == nil && records.Living(stored) && stored.Value.State() == lifecycle.Paused && stored.Value.Move.Cause == lifecycle.CauseNodeDown {
		err = m.Tracker.MarkDied(ctx, *stored.Value, stored.Value.Pause)
	}
	if err != nil {
		return lifecycle.Record{}, err
	}
	return m.Tracker.Verified(ctx, []records.Row{stored})
}

// conclude notes how a try went, and when the next is due.
func (m *Mover) conclude(id string, e *move, err error) {
	code := fault.CodeOf(err)
	overtaken := errors.Is(err, errNotYet) || errors.Is(err, nomadvar.ErrChanged) || m.life.Err() != nil ||
		code == fault.SandboxNotFound || code == fault.SandboxPaused
	if err == nil || !overtaken {
		movesTotal.WithLabelValues(telemetry.Outcome(err)).Inc()
	}
	m.mu.Lock()
	pause := time.Second
	if err != nil && !overtaken {
		e.failures++
		pause = e.pauses.NextBackOff()
		if e.problem == nil || e.problem.Error() != err.Error() {
			m.Log.Warn("a sandbox cannot be moved yet", "tenant", e.tenant, "sandbox", id, "node", e.nodeID, "error", err)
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
	m.Wake()
	if err != nil {
		time.AfterFunc(pause, m.Wake)
	}
}

// noteStuck tells a paused sandbox's user what it waits for.
func (m *Mover) noteStuck(tenant, id string, problem error) {
	ctx, cancel := nomadcall.Detach(m.life)
	defer cancel()
	reason := "it has left its node, and goes on by itself as soon as it can: " + fault.Public(problem).Message
	_, _ = m.Records.Apply(ctx, tenant, id, lifecycle.MarkMoveStuck{Reason: reason}) // or the next try does
}

// abandonStopped has nodes drop, unsaved, the sandboxes whose jobs were stopped.
func (m *Mover) abandonStopped(ctx context.Context, s *pool.Overview) error {
	var errs []error
	for _, vm := range sorted.Map(s.Inventory.Allocs) {
		alloc := s.Allocs[vm.AllocID]
		stopping := !vm.Stopped.IsZero() || (alloc != nil && alloc.DesiredStatus != nomad.AllocDesiredStatusRun)
		// The job of a VM that no record names may have been purged by the leader itself.
		if !stopping || cluster.StageOf(vm.State) != cluster.StageClaimed || !m.Records.Tagged(vm.AllocID) {
			continue
		}
		why, err := m.Jobs.WhyStopped(ctx, cluster.JobID{Tenant: vm.Tenant, Name: vm.JobID}, vm.AllocID, vm.NodeID, time.Now())
		if errs = append(errs, err); why == lifecycle.JobStopped {
			m.Nodes.Abandon(ctx, vm.NodeID, vm.AllocID)
		}
	}
	return errors.Join(errs...)
}
