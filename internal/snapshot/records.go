package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

type Status string

// A build goes through these in order, and ends as Ready or as Failed.
const (
	Waiting  Status = "waiting"
	Building Status = "building"
	Ready    Status = "ready"
	Failed   Status = "failed"
)

const (
	// BuildLease is how long a build may go without a new Heartbeat before it counts as failed.
	BuildLease = time.Minute
	// StartWithin is how long a build may wait for its start.
	StartWithin = 6 * time.Hour
	// MaxBuildTime bounds a build that has started.
	MaxBuildTime = 2 * time.Hour
)

// Record is what is stored in clear of a build, from the moment that its id is given out. Only the replica that runs the build writes it.
type Record struct {
	ID       string `json:"id"`
	Template string `json:"template"`
	// Tags are those that it gets once it is ready. They may have moved on since.
	Tags   []string `json:"tags"`
	Status Status   `json:"status"`
	// Tenant and KeyID are who asked for it.
	Tenant string `json:"tenant"`
	KeyID  string `json:"key_id"`

	VCPUs     int `json:"vcpus,omitempty"`
	MemoryMiB int `json:"memory_mib,omitempty"`
	DiskMiB   int `json:"disk_mib,omitempty"`

	Created time.Time `json:"created"`
	// Heartbeat is when its replica last wrote this. For a build that has ended, it is the end.
	Heartbeat time.Time `json:"beat,omitzero"`
	// Steps counts its steps, and Cached those of them that did not have to run.
	Steps  int `json:"steps,omitempty"`
	Cached int `json:"cached,omitempty"`
	// Stored is the bytes that it added to the store.
	Stored int64 `json:"stored,omitempty"`
	// Login names the secret in Vault that holds a registry's password for this build alone, until that is deleted.
	Login string `json:"login,omitempty"`
}

func (r Record) Ended() bool { return r.Status == Ready || r.Status == Failed }

// Abandoned reports whether the build's replica has died, or nobody started it in time.
func (r Record) Abandoned(now time.Time) bool {
	return r.Status == Building && now.Sub(r.Heartbeat) > BuildLease || r.Status == Waiting && now.Sub(r.Created) > StartWithin
}

func (b *Builds) PutRecord(ctx context.Context, r Record) error {
	return writeNote(ctx, b.objects, recordsFolder+r.ID, r)
}

func (b *Builds) Record(ctx context.Context, id string) (_ Record, found bool, _ error) {
	if !IsBuild(id) {
		return Record{}, false, nil
	}
	r, found, err := readNote[Record](ctx, b.objects, recordsFolder+id)
	if found && r.ID != id {
		return Record{}, false, fault.New(fault.SnapshotDamaged, "the store's object %s%s%s is another build's record; restore it from a backup", b.objects.prefix, recordsFolder, id)
	}
	return r, found, err
}

// Records returns all, newest first. It passes over damaged ones.
func (b *Builds) Records(ctx context.Context) (records []Record, _ error) {
	ids, err := b.objects.keysIn(ctx, recordsFolder, "")
	if err != nil {
		return nil, err
	}
	known, _ := b.ended.Load().(map[string]Record)
	ended := map[string]Record{}
	for id := range sorted.Map(ids) {
		r, found := known[id]
		if !found {
			if r, found, err = b.Record(ctx, id); unlessDamaged(err) != nil {
				return nil, err
			}
		}
		if r.Ended() && r.Login == "" {
			ended[id] = r
		}
		if found {
			records = append(records, r)
		}
	}
	b.ended.Store(ended)
	slices.SortFunc(records, func(a, b Record) int { return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(a.ID, b.ID)) })
	return records, nil
}

// Remove deletes a build, and then its record. Its log and its report are left to Expire.
func (b *Builds) Remove(ctx context.Context, id string) error {
	if err := b.Delete(ctx, id); err != nil {
		return err
	}
	return b.objects.remove(ctx, recordsFolder+id)
}

// Cancel asks the replica that runs a build to stop it.
func (b *Builds) Cancel(ctx context.Context, id string) error {
	return b.objects.mark(ctx, cancelsFolder+escape(id))
}

func (b *Builds) Cancelled(ctx context.Context, id string) (bool, error) {
	_, found, err := readNote[time.Time](ctx, b.objects, cancelsFolder+escape(id))
	return found, err
}

// PutReport seals all of a build that its record must not tell.
func (s *Safe) PutReport(ctx context.Context, id string, report any) error {
	return sealJSON(ctx, s, reportsFolder+escape(id), report)
}

// Report leaves to as it is if the build has no report yet.
func (s *Safe) Report(ctx context.Context, id string, to any) error {
	return unsealJSON(ctx, s, reportsFolder+escape(id), to)
}

// LogEntry is one line of a build's log.
type LogEntry struct {
	Time time.Time `json:"time"`
	// Level is "info", "warn" or "error".
	Level string `json:"level"`
	// Step is the number of the step, from 1. It is 0 before the first and after the last.
	Step int `json:"step,omitempty"`
	// Output marks a line that a command printed. The others are yurt's.
	Output  bool   `json:"output,omitempty"`
	Message string `json:"message"`
}

func logKey(id string, offset int) string {
	return fmt.Sprintf("%s%s.%d", logsFolder, escape(id), offset)
}

// logOffsets returns where each piece of a log begins, in order.
func (s *Safe) logOffsets(ctx context.Context, id string) (offsets []int, _ error) {
	pieces, err := s.repo.objects.list(ctx, logsFolder, escape(id)+".")
	for _, piece := range pieces {
		if offset, err := strconv.Atoi(piece.Key[strings.Index(piece.Key, ".")+1:]); err == nil {
			offsets = append(offsets, offset)
		}
	}
	slices.Sort(offsets)
	return offsets, err
}

// AppendLog stores the entries that follow the first offset ones.
func (s *Safe) AppendLog(ctx context.Context, id string, offset int, entries []LogEntry) error {
	return sealJSON(ctx, s, logKey(id, offset), entries)
}

// CloseLog replaces the pieces of a log with all of it in one.
func (s *Safe) CloseLog(ctx context.Context, id string, all []LogEntry) error {
	if err := s.AppendLog(ctx, id, 0, all); err != nil {
		return err
	}
	offsets, err := s.logOffsets(ctx, id)
	for i := 1; err == nil && i < len(offsets); i++ {
		err = s.repo.objects.remove(ctx, logKey(id, offsets[i]))
	}
	return err
}

// Log returns up to limit entries that follow the first offset ones. While the log is being written it may return fewer than there are.
func (s *Safe) Log(ctx context.Context, id string, offset, limit int) (entries []LogEntry, _ error) {
	offsets, err := s.logOffsets(ctx, id)
	if err != nil {
		return nil, err
	}
	for i, start := range offsets {
		next := offset + len(entries)
		if i+1 < len(offsets) && offsets[i+1] <= next {
			continue
		}
		var piece []LogEntry
		if start > next || len(entries) >= limit {
			break
		} else if err := unsealJSON(ctx, s, logKey(id, start), &piece); err != nil {
			return nil, err
		}
		entries = append(entries, piece[min(next-start, len(piece)):]...)
	}
	return entries[:min(len(entries), limit)], nil
}

// LoginPrefix starts the name of a secret that lives for one pull. No list shows it, so no other key learns the name.
const LoginPrefix = "yurt-build-login-"

// LoginSecret returns Login if that is the name of such a secret. Whoever can write to the store can forge
// a record, and must not get one of a tenant's own secrets deleted by naming it there.
func (r Record) LoginSecret() string {
	if !strings.HasPrefix(r.Login, LoginPrefix) {
		return ""
	}
	return r.Login
}
