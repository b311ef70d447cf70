package node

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
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

const (
	cancelledVersion = 1
	cancelledFile    = "barred.json"
	// cancelledFor is far longer than any replica goes on with a resume.
	cancelledFor = 4 * spec.MaxCreateTime
)

// cancelledStarts are the generations that must not start here: the API has given them up, or they have run already.
// A claim for one may still be on its way, while the sandbox goes on elsewhere. table.mu guards them.
type cancelledStarts struct {
	Version int `json:"version"`
	// Starts is by TENANT/SANDBOX.
	Starts map[string]cancelledStart `json:"barred"`
}

type cancelledStart struct {
	Generation int       `json:"generation"`
	At         time.Time `json:"at"`
}

func (n *Node) CancelStart(_ context.Context, request nodeapi.CancelStart) error {
	n.table.mu.Lock()
	defer n.table.mu.Unlock()
	n.table.cancelled.add(request.Tenant, request.ID, request.Generation)
	return atomicfile.WriteVolatileJSON(filepath.Join(n.shared.DataDir, cancelledFile), n.table.cancelled, 0o600)
}

func (c cancelledStarts) add(tenant, id string, generation int) {
	maps.DeleteFunc(c.Starts, func(_ string, s cancelledStart) bool { return time.Since(s.At) > cancelledFor })
	c.Starts[tenant+"/"+id] = cancelledStart{max(generation, c.Starts[tenant+"/"+id].Generation), time.Now()}
}

func (c cancelledStarts) covers(tenant, id string, generation int) bool {
	start, found := c.Starts[tenant+"/"+id]
	return found && generation <= start.Generation
}

func loadCancelled(dataDir string) (cancelledStarts, error) {
	c := cancelledStarts{Version: cancelledVersion, Starts: map[string]cancelledStart{}}
	data, err := os.ReadFile(filepath.Join(dataDir, cancelledFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return c, err
	}
	// Only a power cut tears the file, and that has also ended the slots that a late claim was for.
	if json.Unmarshal(data, &c) == nil && c.Version > cancelledVersion {
		return c, fmt.Errorf("%s has version %d and this plugin reads up to %d; install the newer plugin again", cancelledFile, c.Version, cancelledVersion)
	}
	return c, nil
}
