package snapshot

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/sorted"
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
func (ms *Markers) MarkEnded(ctx context.Context, e Ending) error {
	return writeNote(ctx, ms.objects, endedFolder+escape(e.Sandbox), e)
}

// MarkEnded stores an ending with its metadata.
func (s *Safe) MarkEnded(ctx context.Context, e Ending) error {
	metadata, _ := json.Marshal(e.Metadata) // it cannot fail
	return seal(ctx, s, endedFolder+escape(e.Sandbox), e, metadata)
}

// Ended returns a sandbox's ending, without its metadata.
func (ms *Markers) Ended(ctx context.Context, sandbox string) (e Ending, found bool, err error) {
	return readNote[Ending](ctx, ms.objects, endedFolder+escape(sandbox))
}

// Endings returns the tenant's history, in the order of the ids. It passes over damaged notes.
func (s *Safe) Endings(ctx context.Context) ([]Ending, error) {
	notes, err := s.repo.Markers.newestEndings(ctx)
	if err != nil {
		return nil, err
	}
	before, _ := s.repo.Markers.endings.Load().(map[string]sealedNote[Ending])

	var adding sync.Mutex
	now := map[string]sealedNote[Ending]{}
	reads, reading := errgroup.WithContext(ctx)
	reads.SetLimit(4 * transfers)
	for _, object := range notes[:min(len(notes), MaxEndings)] {
		reads.Go(func() (err error) {
			n, found := before[object.Key]
			if !found {
				n, found, err = readSealed[Ending](reading, s.repo.objects, endedFolder+object.Key)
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
	s.repo.Markers.endings.Store(now)

	var endings []Ending
	for _, n := range sorted.Map(now) {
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

func (ms *Markers) newestEndings(ctx context.Context) ([]bucket.Object, error) {
	notes, err := ms.objects.list(ctx, endedFolder, "")
	slices.SortStableFunc(notes, func(a, b bucket.Object) int { return b.Modified.Compare(a.Modified) })
	return notes, err
}
