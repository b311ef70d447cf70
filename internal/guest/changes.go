package guest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// An inventory may have this many entries, and take this many bytes on the wire.
const maxEntries, maxInventory = 200_000, 64 << 20

// FileState is what a comparison sees of a file. The guest chooses all of it.
type FileState struct {
	// Type is "file", "directory", "symlink" or "other".
	Type string `json:"type"`
	Mode uint32 `json:"mode"`
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	Size int64  `json:"size,omitempty"`
	// Digest covers a file's content, or a link's target.
	Digest string `json:"digest,omitempty"`
}

// FileEntry is a path that may differ from the template's. A zero state means that there is no such file.
type FileEntry struct {
	// Path is in bytes, since a name need not be UTF-8.
	Path     []byte    `json:"path"`
	Now      FileState `json:"now,omitzero"`
	Template FileState `json:"template,omitzero"`
}

// Inventory lists the paths on the guest's root file system that may differ from its template's.
// On the wire each is a JSON value, and an entry without a path ends them.
func (c *Client) Inventory(ctx context.Context) ([]FileEntry, error) {
	response, err := c.send(ctx, RouteInventory, struct{}{})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	limited := &io.LimitedReader{R: response.Body, N: maxInventory}
	var entries []FileEntry
	for decoder := json.NewDecoder(limited); ; {
		var entry FileEntry
		err := decoder.Decode(&entry)
		switch {
		case len(entries) > maxEntries, err != nil && limited.N == 0:
			return nil, fault.New(fault.TooLarge, "more than %d files differ from the template's, which is too many to compare", len(entries)-1)
		case err != nil:
			return nil, fmt.Errorf("guest %s: %s", RouteInventory, printable(err.Error()))
		case len(entry.Path) == 0:
			return entries, nil
		case !entry.Now.valid() || !entry.Template.valid():
			return nil, fmt.Errorf("guest %s: an entry is malformed", RouteInventory)
		}
		entries = append(entries, entry)
	}
}

func (s FileState) valid() bool {
	return s == FileState{} || slices.Contains([]string{"file", "directory", "symlink", "other"}, s.Type) && s.Size >= 0 && printable(s.Digest) == s.Digest
}

// FileChange is a path that differs between two inventories.
type FileChange struct {
	Path          string
	Before, After FileState
}

// Compare lists the differences between two inventories of one template, by path.
func Compare(before, after []FileEntry) []FileChange {
	changes := map[string]FileChange{}
	for _, e := range before {
		changes[string(e.Path)] = FileChange{Path: string(e.Path), Before: e.Now, After: e.Template}
	}
	for _, e := range after {
		change, seen := changes[string(e.Path)]
		if !seen {
			change = FileChange{Path: string(e.Path), Before: e.Template}
		}
		change.After = e.Now
		changes[change.Path] = change
	}
	maps.DeleteFunc(changes, func(_ string, c FileChange) bool { return c.Before == c.After })
	return slices.SortedFunc(maps.Values(changes), func(a, b FileChange) int { return cmp.Compare(a.Path, b.Path) })
}

// ExportFailure is the trailer in which the reply to RouteExport says why its archive stops short.
const ExportFailure = "Yurt-Failure"

// Export returns a tar, with OCI whiteouts, of every difference between the guest's files and its root disk.
// It lacks what the agent wrote for this one sandbox. The processes are frozen until the tar is read or closed.
// The guest chooses all of it, so the reader must bound it.
func (c *Client) Export(ctx context.Context) (io.ReadCloser, error) {
	response, err := c.send(ctx, RouteExport, struct{}{})
	if err != nil {
		return nil, err
	}
	return exported{response}, nil
}

// exported turns the end of a failed export into an error, since a tar that stops between two files looks whole.
type exported struct{ response *http.Response }

func (e exported) Read(buffer []byte) (int, error) {
	n, err := e.response.Body.Read(buffer)
	if errors.Is(err, io.EOF) {
		if failure := e.response.Trailer.Get(ExportFailure); failure != "" {
			return n, fmt.Errorf("guest %s: %s", RouteExport, printable(failure))
		}
	}
	return n, err
}

func (e exported) Close() error { return e.response.Body.Close() }
