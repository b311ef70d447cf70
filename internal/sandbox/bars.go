package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

const (
	barsVersion = 1
	barsFile    = "barred.json"
	// barFor is far longer than any replica goes on with a resume.
	barFor = 24 * time.Hour
)

// bars are the generations that the API has given up before they started here. Host.mu guards them.
type bars struct {
	Version int `json:"version"`
	// Barred is by tenant and sandbox.
	Barred map[string]bar `json:"barred"`
}

type bar struct {
	Generation int       `json:"generation"`
	At         time.Time `json:"at"`
}

func barKey(tenant, id string) string { return tenant + "/" + id }

// Bar implements nodeapi.Node.
func (h *Host) Bar(_ context.Context, request nodeapi.Bar) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.bars.Barred == nil {
		h.bars = bars{Version: barsVersion, Barred: map[string]bar{}}
	}
	barred, key := h.bars.Barred, barKey(request.Tenant, request.ID)
	maps.DeleteFunc(barred, func(_ string, b bar) bool { return time.Since(b.At) > barFor })
	barred[key] = bar{max(request.Generation, barred[key].Generation), time.Now()}
	data, err := json.Marshal(h.bars)
	if err != nil {
		return err
	}
	return atomicfile.WriteVolatile(filepath.Join(h.dataDir, barsFile), data, 0o600)
}

// check refuses the record of a VM that must not start.
func (b bars) check(r record) error {
	if bar, found := b.Barred[barKey(r.Spec.Tenant, r.ID)]; found && r.Generation <= bar.Generation {
		return fault.New(fault.Conflict, "this start of sandbox %s came too late, and has been given up; try again", r.ID)
	}
	return nil
}

func loadBars(dataDir string) (bars, error) {
	data, err := os.ReadFile(filepath.Join(dataDir, barsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return bars{}, nil
	} else if err != nil {
		return bars{}, err
	}
	var b bars
	if whole := json.Unmarshal(data, &b) == nil; !whole { // a power cut, which also ended the slots that a late claim was for
		return bars{}, nil
	}
	if b.Version > barsVersion {
		return bars{}, fmt.Errorf("%s has version %d and this plugin reads up to %d; install the newer plugin again", barsFile, b.Version, barsVersion)
	}
	return b, nil
}
