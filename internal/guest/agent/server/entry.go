package server

import (
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/yurt-sandbox/yurt/internal/guest/envd/filesystempb"
)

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
