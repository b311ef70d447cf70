package snapshot

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// HoldGrace covers a sandbox that holds a snapshot and has no record yet, such as a fork that is starting.
const HoldGrace = time.Hour

// hold tells the collector what a lineage is using.
type hold struct {
	Sandbox string `json:"sandbox"`
	// Head and Next are snapshots to keep: the one that the lineage builds on, and the one that it saves or has saved.
	Head string `json:"head,omitempty"`
	Next string `json:"next,omitempty"`
	// Packs are the head's, in case it is deleted all the same.
	Packs []string `json:"packs,omitempty"`
	// Writing is the start of the names of the next save's packs. It also covers every later save of the same
	// writer, so a hold whose write timed out does no harm if it lands on top of a newer one.
	Writing string `json:"writing"`
}

// packPrefix sorts in the order of a writer's saves.
func packPrefix(writer string, save int) string { return fmt.Sprintf("%s-%010d-", writer, save) }

func writerOf(pack string) string {
	writer, _, _ := strings.Cut(pack, "-")
	return writer
}

// holds reads the holds, and removes those that a dead sandbox left long ago.
func (c *collection) holds(ctx context.Context) ([]hold, error) {
	objects, err := c.repo.objects.list(ctx, holdsFolder, "")
	if err != nil {
		return nil, err
	}
	var holds []hold
	for _, object := range objects {
		h, found, err := readNote[hold](ctx, c.repo.objects, holdsFolder+object.Key)
		if fault.CodeOf(err) == fault.SnapshotDamaged {
			h.Sandbox, found = SandboxOf(object.Key), true
		}
		if found && c.now.Sub(object.Modified) > HoldGrace && (c.hasEnded[h.Sandbox] || !c.runs(h.Sandbox)) {
			err = c.repo.objects.remove(ctx, holdsFolder+object.Key)
		} else if found {
			holds = append(holds, h)
		}
		if err != nil {
			return nil, err
		}
	}
	return holds, nil
}
