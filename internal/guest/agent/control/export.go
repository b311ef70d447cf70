package control

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/java"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/tarball"
)

const (
	whiteoutPrefix = ".wh."
	// exportStall is how long the processes stay frozen for a host that has stopped reading.
	exportStall = 5 * time.Minute
)

func (s *service) export(w http.ResponseWriter, _ *http.Request, _ struct{}) (err error) {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	if s.thaw == nil { // if the processes are frozen already, the call that froze them also wakes them
		if err := s.freeze(); err != nil {
			return err
		}
		defer func() { err = s.unfreeze() }()
	}
	defer s.java.Hold()()
	w.Header().Set("Trailer", guest.ExportFailure)
	w.WriteHeader(http.StatusOK)
	control := http.NewResponseController(w)
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	reply := bufio.NewWriterSize(impatient{w, control}, 64<<10)
	err = s.viewRoot(func(root overlay) error { return writeChanges(reply, root, s.system.Own) })
	if err = cmp.Or(err, reply.Flush()); err != nil {
		w.Header().Set(guest.ExportFailure, fmt.Sprintf("%.400s", err))
	}
	return nil
}

type impatient struct {
	io.Writer
	control *http.ResponseController
}

func (w impatient) Write(data []byte) (int, error) {
	_ = w.control.SetWriteDeadline(time.Now().Add(exportStall))
	return w.Writer.Write(data)
}

// writeChanges writes an OCI layer that turns the overlay's lowest layer into the overlay. Each missing
// name has a whiteout of its own and no directory is opaque, so what is left out shows through from below.
func writeChanges(to io.Writer, root overlay, own *OwnFiles) error {
	e := &exporter{overlay: root, own: own, archive: tar.NewWriter(to), linked: map[inode]string{}, buffer: make([]byte, 64<<10)}
	if err := e.within(root.top(), true, true, e.visit); err != nil {
		return err
	}
	return e.archive.Close()
}

type exporter struct {
	overlay
	own     *OwnFiles
	archive *tar.Writer
	// parents are the unchanged directories above the walk, which are written only if something in them is.
	parents []*tar.Header
	// linked has the first name of each file that has several.
	linked map[inode]string
	buffer []byte
}

type inode struct{ device, number uint64 }

func (e *exporter) visit(p place) error {
	now, nowErr := lstat(e.merged+p.path, p.inMerged)
	was, wasErr := lstat(e.lower+p.path, p.inLower)
	if err := cmp.Or(nowErr, wasErr); err != nil {
		return err
	}
	// A socket means nothing without its process.
	if now == nil || now.Mode().Type() == fs.ModeSocket || now.Mode().Type() == fs.ModeSymlink && linksToCA(e.merged, p.path) {
		return e.remove(p.path, was)
	}
	if strings.HasPrefix(path.Base(p.path), whiteoutPrefix) {
		return fmt.Errorf("a template cannot hold %q, since in a layer such a name marks a deletion; rename it", p.path)
	}
	header, err := headerOf(e.merged, p.path, now)
	if err != nil {
		return err
	}
	switch file := e.own.files[p.path]; {
	case isMounted(e.stores[p.path], p.path):
		return e.store(p.path, e.stores[p.path], header, was)
	case strings.HasPrefix(header.Linkname, guest.ToolsDir+"/"):
		return e.remove(p.path, was)
	case now.IsDir():
		return e.directory(p, header, was, was == nil && e.own.dirs[p.path] == e.own.fingerprint(nil, now))
	case !now.Mode().IsRegular():
		return e.write(header, nil)
	case file != nil:
		return e.ownFile(p.path, file, header, now, was)
	}
	if kept, hasCA := java.WithoutCA(e.merged + p.path); hasCA && kept == nil {
		return e.remove(p.path, was)
	} else if hasCA {
		header.Size = int64(len(kept))
		return e.write(header, bytes.NewReader(kept))
	}
	return e.file(p.path, header, now.Sys().(*syscall.Stat_t))
}

func (e *exporter) remove(name string, was fs.FileInfo) error {
	if was == nil {
		return nil
	}
	dir, base := path.Split(name[1:])
	return e.write(&tar.Header{Typeflag: tar.TypeReg, Name: dir + whiteoutPrefix + base}, nil)
}

// directory treats one that is as the agent made it like one that has not changed.
func (e *exporter) directory(p place, now *tar.Header, was fs.FileInfo, agents bool) error {
	inLower, same := was != nil && was.IsDir(), agents
	if inLower {
		old, err := headerOf(e.lower, p.path, was)
		if err != nil {
			return err
		}
		same = now.Mode == old.Mode && now.Uid == old.Uid && now.Gid == old.Gid && maps.Equal(now.PAXRecords, old.PAXRecords)
	}
	if same {
		e.parents = append(e.parents, now)
		defer func() { e.parents = e.parents[:max(0, len(e.parents)-1)] }()
	} else if err := e.write(now, nil); err != nil {
		return err
	}
	return e.within(p, true, inLower, e.visit)
}

func (e *exporter) file(name string, header *tar.Header, stat *syscall.Stat_t) error {
	if id := (inode{stat.Dev, stat.Ino}); stat.Nlink > 1 {
		if first, seen := e.linked[id]; seen {
			header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first, 0
			return e.write(header, nil)
		}
		e.linked[id] = header.Name
	}
	content, err := os.Open(e.merged + name)
	if err != nil {
		return err
	}
	defer content.Close()
	return e.write(header, content)
}

// ownFile writes what the file would be if the agent had never written to it.
func (e *exporter) ownFile(name string, file *ownFile, header *tar.Header, now, was fs.FileInfo) error {
	rest, err := file.rest(e.merged + name)
	if err != nil {
		return err
	}
	if untouched := e.own.fingerprint(rest, now) == file.first; untouched && file.was == absent {
		return e.remove(name, was)
	} else if untouched && file.was == inherited {
		return nil
	}
	header.Size = int64(len(rest))
	return e.write(header, bytes.NewReader(rest))
}

func (e *exporter) write(header *tar.Header, content io.Reader) error {
	for _, next := range append(e.parents, header) {
		if err := e.archive.WriteHeader(next); err != nil {
			return fmt.Errorf("%s: %w", next.Name, err)
		}
	}
	if e.parents = nil; content == nil {
		return nil
	}
	_, err := io.CopyBuffer(e.archive, io.LimitReader(content, header.Size), e.buffer)
	return cmp.Or(err, e.archive.Flush())
}

// headerOf leaves out the marks of the root's own overlay.
func headerOf(root, name string, info fs.FileInfo) (*tar.Header, error) {
	header, err := tarball.Header(root, name, info)
	if err == nil {
		maps.DeleteFunc(header.PAXRecords, func(key, _ string) bool { return strings.HasPrefix(key, tarball.Attribute+"trusted.overlay.") })
	}
	return header, err
}
