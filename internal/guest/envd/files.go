package envd

import (
	"context"
	"io/fs"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/yurt-sandbox/yurt/internal/guest/envd/filesystempb"
)

// FileType is what a path leads to.
type FileType string

// A link has the type of its target, so Symlink means that it leads nowhere.
const (
	File      FileType = "file"
	Directory FileType = "directory"
	Symlink   FileType = "symlink"
)

type Entry struct {
	Name, Path   string
	Type         FileType
	Size         int64
	Mode         fs.FileMode // the permission bits
	Owner, Group string
	Modified     time.Time
	LinkTarget   string // empty unless it is a symbolic link
}

func entryOf(e *filesystempb.Entry) Entry {
	entry := Entry{
		Name: e.GetName(), Path: e.GetPath(), Type: File, Size: e.GetSize(), Mode: fs.FileMode(e.GetMode()).Perm(),
		Owner: e.GetOwner(), Group: e.GetGroup(), Modified: e.GetModifiedTime().AsTime(), LinkTarget: e.GetSymlinkTarget(),
	}
	switch e.GetType() {
	case filesystempb.FileType_FILE_TYPE_DIRECTORY:
		entry.Type = Directory
	case filesystempb.FileType_FILE_TYPE_SYMLINK:
		entry.Type = Symlink
	}
	return entry
}

func entryReply(reply *filesystempb.EntryResponse, err error) (Entry, error) {
	if err != nil {
		return Entry{}, rpcError(err)
	}
	return entryOf(reply.GetEntry()), nil
}

func (c *Client) Stat(ctx context.Context, user, path string) (Entry, error) {
	return entryReply(c.files.Stat(as(ctx, user), &filesystempb.PathRequest{Path: path}))
}

// List describes what a directory holds, depth levels down, depth first and in name order.
func (c *Client) List(ctx context.Context, user, path string, depth int) ([]Entry, error) {
	reply, err := c.files.ListDir(as(ctx, user), &filesystempb.ListDirRequest{Path: path, Depth: uint32(max(depth, 1))})
	if err != nil {
		return nil, rpcError(err)
	}
	entries := make([]Entry, len(reply.GetEntries()))
	for i, e := range reply.GetEntries() {
		entries[i] = entryOf(e)
	}
	return entries, nil
}

// MakeDir makes a directory and its parents. One that exists is a fault.Conflict.
func (c *Client) MakeDir(ctx context.Context, user, path string) (Entry, error) {
	return entryReply(c.files.MakeDir(as(ctx, user), &filesystempb.PathRequest{Path: path}))
}

// Move renames a file or directory, and makes the destination's parents.
func (c *Client) Move(ctx context.Context, user, from, to string) (Entry, error) {
	return entryReply(c.files.Move(as(ctx, user), &filesystempb.MoveRequest{Source: from, Destination: to}))
}

// Remove deletes a path and all that is under it. A missing path is no error.
func (c *Client) Remove(ctx context.Context, user, path string) error {
	_, err := c.files.Remove(as(ctx, user), &filesystempb.PathRequest{Path: path})
	return rpcError(err)
}

// Change is one thing that happened under a watched directory.
type Change struct {
	Name string // relative to the directory
	Type string // create, write, remove, rename or chmod
}

// Watcher reports changes until it is closed or its context ends.
type Watcher struct {
	stream *connect.ServerStreamForClient[filesystempb.WatchDirResponse]
	cancel func()
}

// Watch returns once the directory is being watched.
func (c *Client) Watch(ctx context.Context, user, path string, recursive bool) (*Watcher, error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := c.fileStreams.WatchDir(as(ctx, user), &filesystempb.WatchRequest{Path: path, Recursive: recursive})
	if err != nil {
		cancel()
		return nil, rpcError(err)
	}
	w := &Watcher{stream: stream, cancel: cancel}
	if _, err := w.receive(); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

func (w *Watcher) receive() (*filesystempb.Event, error) {
	if w.stream.Receive() {
		return w.stream.Msg().GetFilesystem(), nil
	}
	if err := w.stream.Err(); err != nil {
		return nil, rpcError(err)
	}
	return nil, protocolError("a watch ended without a reason")
}

func (w *Watcher) Next() (Change, error) {
	for {
		event, err := w.receive()
		if err != nil {
			return Change{}, err
		}
		if event != nil {
			return Change{Name: event.GetName(), Type: strings.ToLower(strings.TrimPrefix(event.GetType().String(), "EVENT_TYPE_"))}, nil
		}
	}
}

func (w *Watcher) Close() {
	w.cancel()
	_ = w.stream.Close() // it can only report the cancellation
}
