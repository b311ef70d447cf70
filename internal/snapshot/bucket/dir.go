package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
)

// abandonedAfter is the age at which a half-written file can only be from a crash.
const abandonedAfter = time.Hour

// dir keeps each object as a file under a directory.
type dir string

func (d dir) path(key string) string { return filepath.Join(string(d), filepath.FromSlash(key)) }

func (d dir) Put(ctx context.Context, key string, data []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := makeDir(filepath.Dir(d.path(key))); err != nil {
		return err
	}
	return atomicfile.Write(d.path(key), data, 0o600)
}

// makeDir is os.MkdirAll that survives a power cut.
func makeDir(name string) error {
	if _, err := os.Stat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(name)
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(name, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return atomicfile.SyncDir(parent)
}

func (d dir) Get(_ context.Context, key string) (io.ReadCloser, error) { return os.Open(d.path(key)) }

func (d dir) GetRange(_ context.Context, key string, offset, length int64) ([]byte, error) {
	file, err := os.Open(d.path(key))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.NewSectionReader(file, offset, length))
}

func (d dir) List(_ context.Context, prefix string) ([]Object, error) {
	folder, start := path.Split(prefix)
	entries, err := readDir(d.path(folder))
	var objects []Object
	for _, entry := range entries {
		unfinished := strings.HasPrefix(entry.Name(), ".")
		if entry.IsDir() || !unfinished && !strings.HasPrefix(entry.Name(), start) {
			continue
		}
		info, err := entry.Info()
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, err
		case !unfinished:
			objects = append(objects, Object{Key: folder + entry.Name(), Size: info.Size(), Modified: info.ModTime(), ETag: etag(info)})
		case time.Since(info.ModTime()) > abandonedAfter:
			_ = os.Remove(d.path(folder + entry.Name())) // the next listing tries again
		}
	}
	return objects, err
}

// etag has none for a new file, since a file system's clock may be too coarse to tell it from the next.
func etag(info fs.FileInfo) string {
	if time.Since(info.ModTime()) < time.Minute {
		return ""
	}
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
}

func (d dir) Walk(ctx context.Context, folder string) ([]Object, error) {
	objects, err := d.List(ctx, folder)
	if err != nil {
		return nil, err
	}
	folders, err := dir(d.path(folder)).Folders(ctx)
	for _, name := range folders {
		more, err := d.Walk(ctx, folder+name+"/")
		if err != nil {
			return nil, err
		}
		objects = append(objects, more...)
	}
	return objects, err
}

func (d dir) Folders(context.Context) ([]string, error) {
	entries, err := readDir(string(d))
	var names []string
	for _, entry := range entries {
		if entry.IsDir() && entry.Name() != "lost+found" {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// readDir reads twice, because some file systems pass over a file that is replaced during a listing.
func readDir(name string) ([]os.DirEntry, error) {
	first, err := os.ReadDir(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	second, again := os.ReadDir(name)
	entries := slices.Concat(first, second)
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return slices.CompactFunc(entries, func(a, b os.DirEntry) bool { return a.Name() == b.Name() }), errors.Join(err, again)
}

func (d dir) Delete(_ context.Context, key string) error {
	if err := os.Remove(d.path(key)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// Data is deleted after what names it, and a power cut must not undo that order.
	return atomicfile.SyncDir(filepath.Dir(d.path(key)))
}

// Dir returns the directory of a bucket that Open gave, or "" if it is not in one.
func Dir(b Bucket) string {
	d, _ := b.(dir)
	return string(d)
}
