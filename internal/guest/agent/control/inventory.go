package control

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"syscall"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// inventory leaves the processes frozen. A reply that fails half way lacks its last, empty entry.
func (s *service) inventory(w http.ResponseWriter, _ *http.Request, _ struct{}) error {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	if err := s.freeze(); err != nil {
		return err
	}
	reply := bufio.NewWriterSize(w, 64<<10)
	encoder := json.NewEncoder(reply)
	err := s.viewRoot(func(root overlay) error {
		return root.inventory(func(entry guest.FileEntry) error { return encoder.Encode(entry) })
	})
	if err != nil {
		return err
	}
	return cmp.Or(encoder.Encode(guest.FileEntry{}), reply.Flush())
}

// inventory emits the paths that differ from the lowest layer's.
func (o overlay) inventory(emit func(guest.FileEntry) error) error {
	var visit func(place) error
	visit = func(p place) error {
		now, nowErr := describe(o.merged+p.path, p.inMerged)
		was, wasErr := describe(o.lower+p.path, p.inLower)
		err := cmp.Or(nowErr, wasErr)
		if err == nil && now != was {
			err = emit(guest.FileEntry{Path: []byte(p.path), Now: now, Template: was})
		}
		if err != nil {
			return err
		}
		return o.within(p, now.Type == "directory", was.Type == "directory", visit)
	}
	return o.within(o.top(), true, true, visit)
}

// lstat returns nil for a file that is not there.
func lstat(path string, mayExist bool) (fs.FileInfo, error) {
	if !mayExist {
		return nil, nil
	}
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return info, err
}

func describe(path string, mayExist bool) (guest.FileState, error) {
	info, err := lstat(path, mayExist)
	if info == nil {
		return guest.FileState{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	state, sum := guest.FileState{Type: "other", Mode: stat.Mode & 0o7777, UID: stat.Uid, GID: stat.Gid}, sha256.New()
	switch info.Mode().Type() {
	case fs.ModeDir:
		state.Type = "directory"
		return state, nil
	case fs.ModeSymlink:
		var target string
		target, err = os.Readlink(path)
		state.Type = "symlink"
		_, _ = io.WriteString(sum, target)
	case 0:
		state.Type, state.Size, err = "file", info.Size(), copyFile(sum, path)
	default:
		return state, nil
	}
	state.Digest = hex.EncodeToString(sum.Sum(nil)[:16])
	return state, err
}

func copyFile(to io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, file)
	return err
}
