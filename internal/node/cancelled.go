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
)

const (
	cancelledVersion = 1
	cancelledFile    = "barred.json"
	// cancelledFor is far longer than any replica goes on with a resume.
	cancelledFor = 24 * time.Hour
)

// cancelledStarts are the generations that the API gave up before they had started here. A claim for one may
// still be on its way, and must be refused, since the API is starting the sandbox elsewhere. table.mu guards them.
type cancelledStarts struct {
	Version int `json:"version"`
	// Starts is by TENANT/SANDBOX.
	Starts map[string]cancelledStart `json:"barred"`
}

type cancelledStart struct {
	Generation int       `json:"generation"`
	At         time.Time `json:"at"`
}

// CancelStart implements nodeapi.Node.
func (n *Node) CancelStart(_ context.Context, request nodeapi.CancelStart) error {
	n.table.mu.Lock()
	defer n.table.mu.Unlock()
	starts, key := n.table.cancelled.Starts, request.Tenant+"/"+request.ID
	maps.DeleteFunc(starts, func(_ string, s cancelledStart) bool { return time.Since(s.At) > cancelledFor })
	starts[key] = cancelledStart{max(request.Generation, starts[key].Generation), time.Now()}
	data, err := json.Marshal(n.table.cancelled)
	if err != nil {
		return err
	}
	return atomicfile.WriteVolatile(filepath.Join(n.shared.DataDir, cancelledFile), data, 0o600)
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
