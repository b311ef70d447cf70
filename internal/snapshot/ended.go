package snapshot

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

// The history of ended sandboxes has a tenant's last MaxEndings, for up to KeepEndings.
const (
	MaxEndings  = 1000
	KeepEndings = 7 * 24 * time.Hour
)

// Ending is the note that a sandbox has ended for good. It is the only thing that lets the
// collector delete the sandbox's snapshots, and it never changes once it is written.
type Ending struct {
	Sandbox string           `json:"sandbox"`
	Time    time.Time        `json:"time"`
	Code    lifecycle.Reason `json:"code"`
	Reason  string           `json:"reason"`
	// KeptUntil is when the snapshots that this end spares are deleted.
	KeptUntil time.Time `json:"kept_until,omitzero"`

	KeyID     string    `json:"key_id,omitempty"`
	StartedAt time.Time `json:"started_at"`
	Machine   Machine   `json:"machine"`
	// Build is the id of the template's build, and Building that of the build whose steps it ran.
	Build    string `json:"build,omitempty"`
	Building string `json:"building,omitempty"`
	// Metadata is the user's own text, so it is sealed.
	Metadata map[string]string `json:"-"`
}

// MarkEnded stores an ending that has no metadata.
func (s *Shelf) MarkEnded(ctx context.Context, e Ending) error {
	return writeNote(ctx, s, endedFolder+escape(e.Sandbox), e)
}

// MarkEnded stores an ending with its metadata.
func (s *Safe) MarkEnded(ctx context.Context, e Ending) error {
	metadata, _ := json.Marshal(e.Metadata) // it cannot fail
	return seal(ctx, s, endedFolder+escape(e.Sandbox), e, metadata)
}

// Ended returns a sandbox's ending, without its metadata.
func (s *Shelf) Ended(ctx context.Context, sandbox string) (e Ending, found bool, err error) {
	return readNote[Ending](ctx, s, endedFolder+escape(sandbox))
}

// Endings returns the tenant's history, in no order. It passes over damaged notes.
func (s *Safe) Endings(ctx context.Context) ([]Ending, error) {
	notes, err := s.shelf.newestEndings(ctx)
	if err != nil {
		return nil, err
	}
	s.shelf.mu.Lock()
	before := s.shelf.endings
	s.shelf.mu.Unlock()

	var adding sync.Mutex
	now := map[string]sealedNote[Ending]{}
	reads, reading := errgroup.WithContext(ctx)
	reads.SetLimit(4 * transfers)
	for _, object := range notes[:min(len(notes), MaxEndings)] {
		reads.Go(func() (err error) {
			n, found := before[object.Key]
			if !found {
				n, found, err = readSealed[Ending](reading, s.shelf, endedFolder+object.Key)
			}
			if found {
				adding.Lock()
				defer adding.Unlock()
				now[object.Key] = n
			}
			return unlessDamaged(err)
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	s.shelf.mu.Lock()
	s.shelf.endings = now
	s.shelf.mu.Unlock()

	var endings []Ending
	for _, n := range now {
		if e, err := s.openEnding(ctx, n); err == nil {
			endings = append(endings, e)
		} else if unlessDamaged(err) != nil {
			return nil, err
		}
	}
	return endings, nil
}

func (s *Safe) openEnding(ctx context.Context, n sealedNote[Ending]) (Ending, error) {
	if len(n.secret) == 0 {
		return n.Value, nil
	}
	metadata, err := n.open(ctx, s)
	if err == nil {
		err = json.Unmarshal(metadata, &n.Value.Metadata)
	}
	return n.Value, err
}

func (s *Shelf) newestEndings(ctx context.Context) ([]bucket.Object, error) {
	notes, err := s.list(ctx, endedFolder, "")
	slices.SortStableFunc(notes, func(a, b bucket.Object) int { return b.Modified.Compare(a.Modified) })
	return notes, err
}

// MarkAskedFor makes an automatic snapshot count as a manual one. A paused sandbox answers
// a request for a snapshot with that of its pause, which must then outlive it like any other answer.
func (s *Shelf) MarkAskedFor(ctx context.Context, id string) error {
	if !ofSandbox(id) {
		return errNotFound(id)
	}
	return writeNote(ctx, s, askedFolder+id, time.Now().UTC())
}

// DeleteUnkept deletes all the snapshots of a sandbox that are not kept, and counts them.
func (s *Shelf) DeleteUnkept(ctx context.Context, sandbox string) (count int, _ error) {
	if !ValidSandbox(sandbox) {
		return 0, fault.New(fault.Invalid, "%.64q is not a sandbox's id", sandbox)
	}
	infos, err := s.List(ctx, sandbox)
	for _, info := range infos {
		if err == nil && !info.Kept {
			err, count = s.Delete(ctx, info.ID), count+1
		}
	}
	return count, err
}
