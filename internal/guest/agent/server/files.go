package server

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
	"github.com/yurt-sandbox/yurt/internal/guest/envd/filesystempb"
)

// maxListing keeps a listing of "/" from taking the guest's memory.
const maxListing = 50_000

// files is the Filesystem service.
type files struct {
	runner  *proc.Runner
	watches *watches
}

// route adapts a call that is plain HTTP, and so names its user in the query.
func (s *files) route(serve func(http.ResponseWriter, *http.Request, proc.User) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, err := s.runner.LookupUser(r.URL.Query().Get("username"))
		if err == nil {
			err = serve(w, r, user)
		}
		if err != nil {
			writeError(w, err)
		}
	})
}

// call runs an RPC for its user, and gives its error a code.
func call[Reply any](ctx context.Context, s *files, do func(proc.User) (*Reply, error)) (*Reply, error) {
	user, err := s.runner.LookupUser(userName(ctx))
	if err != nil {
		return nil, classify(err)
	}
	reply, err := do(user)
	if err != nil {
		return nil, classify(err)
	}
	return reply, nil
}

func entryReply(path string) (*filesystempb.EntryResponse, error) {
	entry, err := newDescriber().describe(path)
	return &filesystempb.EntryResponse{Entry: entry}, err
}

func (s *files) Stat(ctx context.Context, request *filesystempb.PathRequest) (*filesystempb.EntryResponse, error) {
	return call(ctx, s, func(user proc.User) (*filesystempb.EntryResponse, error) {
		reply, err := entryReply(user.Path(request.GetPath()))
		if errors.Is(err, syscall.ENOTDIR) { // the SDKs' exists() is false only for not_found
			return nil, refuse(connect.CodeNotFound, "%v", err)
		}
		return reply, err
	})
}

func (s *files) MakeDir(ctx context.Context, request *filesystempb.PathRequest) (*filesystempb.EntryResponse, error) {
	return call(ctx, s, func(user proc.User) (*filesystempb.EntryResponse, error) {
		path := user.Path(request.GetPath())
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return nil, refuse(connect.CodeAlreadyExists, "the directory %q already exists", path)
		}
		if err := makeDirs(path, user); err != nil {
			return nil, err
		}
		return entryReply(path)
	})
}

// makeDirs is os.MkdirAll that gives the user the directories it makes, and no others.
func makeDirs(path string, user proc.User) error {
	if info, err := os.Stat(path); err == nil {
		if !info.IsDir() {
			return invalid("%q exists and is not a directory", path)
		}
		return nil
	}
	if parent := parentOf(path); parent != path {
		if err := makeDirs(parent, user); err != nil {
			return err
		}
	}
	switch err := os.Mkdir(path, 0o755); {
	case errors.Is(err, fs.ErrExist): // made by a concurrent call
		return nil
	case err != nil:
		return err
	}
	return os.Lchown(path, user.UID, user.GID)
}

func (s *files) Move(ctx context.Context, request *filesystempb.MoveRequest) (*filesystempb.EntryResponse, error) {
	return call(ctx, s, func(user proc.User) (*filesystempb.EntryResponse, error) {
		if request.GetSource() == "" || request.GetDestination() == "" { // which would mean the home
			return nil, invalid("a move needs both a source and a destination")
		}
		from, to := user.Path(request.GetSource()), user.Path(request.GetDestination())
		if _, err := os.Lstat(from); err != nil {
			return nil, err
		}
		if err := makeDirs(filepath.Dir(to), user); err != nil {
			return nil, err
		}
		err := os.Rename(from, to)
		if errors.Is(err, syscall.EXDEV) {
			err = s.moveByCopy(from, to)
		}
		if err != nil {
			return nil, err
		}
		return entryReply(to)
	})
}

// moveByCopy moves to another file system. The source goes only once a whole copy has the new name.
func (s *files) moveByCopy(from, to string) error {
	if err := replace(to, func(name string) error { return s.copyTree(from, name) }); err != nil {
		return err
	}
	announce(to, true, true)
	return os.RemoveAll(from)
}

// copyTree runs cp, which knows how to keep owners, modes, times, links and attributes.
func (s *files) copyTree(from, to string) error {
	cp, err := s.runner.Start(proc.Spec{Command: "/bin/cp", Args: []string{"-a", from, to}, User: strconv.Itoa(os.Getuid()), Dir: "/"})
	if err != nil {
		return err
	}
	defer cp.Close()
	complaint, _ := io.ReadAll(io.LimitReader(cp.Stderr, 1024)) // the exit code is what decides
	_, _ = io.Copy(io.Discard, cp.Stderr)
	if cp.Wait().Code != 0 {
		return refuse(connect.CodeFailedPrecondition, "%s", complaint)
	}
	return nil
}

func (s *files) Remove(ctx context.Context, request *filesystempb.PathRequest) (*filesystempb.Empty, error) {
	return call(ctx, s, func(user proc.User) (*filesystempb.Empty, error) {
		path := user.Path(request.GetPath())
		// An empty path or "/" is far more likely to come from an unset variable than to be meant.
		if request.GetPath() == "" || path == "/" {
			return nil, invalid("refusing to remove %q; name a file or directory", request.GetPath())
		}
		return &filesystempb.Empty{}, os.RemoveAll(path)
	})
}

func (s *files) ListDir(ctx context.Context, request *filesystempb.ListDirRequest) (*filesystempb.ListDirResponse, error) {
	return call(ctx, s, func(user proc.User) (*filesystempb.ListDirResponse, error) {
		root := user.Path(request.GetPath())
		if err := requireDir(root); err != nil {
			return nil, err
		}
		reply, describer, found := &filesystempb.ListDirResponse{}, newDescriber(), 0
		var list func(dir string, depth uint32) error
		list = func(dir string, depth uint32) error {
			children, err := readDir(dir, maxListing-found+1)
			if err != nil && dir == root {
				return err
			}
			if found += len(children); found > maxListing {
				return refuse(connect.CodeOutOfRange, "%q has more than %d entries; list a smaller directory or depth", root, maxListing)
			}
			for _, child := range children {
				path := filepath.Join(dir, child.Name())
				entry, err := describer.describe(path)
				if err != nil || isStaging(child.Name()) {
					continue // removed meanwhile, or not yet in place
				}
				reply.Entries = append(reply.Entries, entry)
				if child.IsDir() && depth > 1 {
					if err := list(path, depth-1); err != nil {
						return err
					}
				}
			}
			return ctx.Err()
		}
		return reply, list(root, request.GetDepth())
	})
}

// readDir is os.ReadDir that reads only so many entries.
func readDir(path string, most int) ([]fs.DirEntry, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(most)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}

func requireDir(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() {
		return invalid("%q is not a directory", path)
	}
	return err
}

// describer remembers the names of owners, each of which costs a read of /etc/passwd or /etc/group.
type describer struct{ users, groups map[uint32]string }

func newDescriber() describer { return describer{map[uint32]string{}, map[uint32]string{}} }

func (d describer) describe(path string) (*filesystempb.Entry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	entry := &filesystempb.Entry{
		Name: text(filepath.Base(path)), Path: text(path), Size: info.Size(),
		Permissions: info.Mode().String(), ModifiedTime: timestamppb.New(info.ModTime()),
		Owner: nameOf(stat.Uid, d.users, userByID), Group: nameOf(stat.Gid, d.groups, groupByID),
		Metadata: readMetadata(path),
	}
	if !entry.ModifiedTime.IsValid() {
		entry.ModifiedTime = &timestamppb.Timestamp{} // a year past 9999 would fail the whole reply
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err := filepath.EvalSymlinks(path)
		if err != nil {
			target, _ = os.Readlink(path) // it leads nowhere, so all there is to tell is its text
		}
		entry.IsSymlink, entry.SymlinkTarget = true, new(text(target))
		if followed, err := os.Stat(path); err == nil {
			info = followed
		}
	}
	entry.Mode = uint32(info.Mode().Perm())
	switch info.Mode().Type() {
	case fs.ModeDir:
		entry.Type = filesystempb.FileType_FILE_TYPE_DIRECTORY
	case fs.ModeSymlink:
		entry.Type = filesystempb.FileType_FILE_TYPE_SYMLINK
	default: // sockets and devices too, since the SDKs hide an entry that has no type
		entry.Type = filesystempb.FileType_FILE_TYPE_FILE
	}
	return entry, nil
}

func nameOf(id uint32, known map[uint32]string, lookup func(id string) string) string {
	name, ok := known[id]
	if !ok {
		name = text(lookup(strconv.FormatUint(uint64(id), 10)))
		known[id] = name
	}
	return name
}

func userByID(id string) string {
	if account, err := user.LookupId(id); err == nil {
		return account.Username
	}
	return id
}

func groupByID(id string) string {
	if group, err := user.LookupGroupId(id); err == nil {
		return group.Name
	}
	return id
}
