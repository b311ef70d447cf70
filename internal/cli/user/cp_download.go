package user

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/archive"
)

func (c copier) download(ctx context.Context, from, to string) error {
	if to == "-" {
		return c.read(ctx, from, func(content io.Reader) error {
			_, err := io.Copy(c.app.Out, content)
			return err
		})
	}
	info, err := c.files.Stat(ctx, from)
	if err != nil {
		return err
	}
	source := kindFile
	if info.Type == model.TypeDirectory {
		source = kindDirectory
	}
	bits, _ := strconv.ParseUint(info.Mode, 8, 32)
	mode := fs.FileMode(bits).Perm()

	destination, err := localKind(to)
	if err != nil {
		return err
	}
	// The name comes from the command line and never from the guest.
	dir, name := to, copyName(from)
	if path.Clean(from) == "~" {
		name = "."
	}
	if destination != kindDirectory {
		if err := checkCopy(source, to, destination); err != nil {
			return err
		}
		if destination == kindFile { // the user named this very file, which may be a link or a device
			return c.read(ctx, from, func(content io.Reader) error { return overwrite(to, content) })
		}
		dir, name = filepath.Dir(filepath.Clean(to)), filepath.Base(to)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if source == kindDirectory {
		return c.downloadTree(ctx, from, root, name, mode)
	}
	return c.read(ctx, from, func(content io.Reader) error {
		return archive.WriteFile(root, name, mode, info.ModifiedAt, content)
	})
}

func (c copier) read(ctx context.Context, from string, use func(io.Reader) error) error {
	content, err := c.files.Read(ctx, from)
	if err != nil {
		return err
	}
	defer content.Close()
	return incomplete(from, use(content))
}

func incomplete(from string, err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the copy of %s is incomplete: the sandbox stopped sending it", from)
	}
	return err
}

// overwrite writes through name, so its owner, mode and links stay. Where there is a place beside it,
// the content is gathered there first, so that a copy which breaks off leaves the old content.
func overwrite(name string, content io.Reader) error {
	if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		if whole, err := os.CreateTemp(filepath.Dir(name), archive.PartialPrefix); err == nil {
			defer os.Remove(whole.Name())
			defer whole.Close()
			size, err := io.Copy(whole, content)
			if err != nil {
				return err
			}
			content = io.NewSectionReader(whole, 0, size)
		}
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

func (c copier) downloadTree(ctx context.Context, from string, parent *os.Root, name string, mode fs.FileMode) error {
	stream, err := c.files.ReadArchive(ctx, from)
	if err != nil {
		return err
	}
	defer stream.Close()
	if err := parent.Mkdir(name, mode|0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// A link here may have come from a guest, in an earlier copy, to widen what this one can touch.
	if info, err := parent.Lstat(name); err != nil || !info.IsDir() {
		return fmt.Errorf("cannot overwrite %s with a directory", filepath.Join(parent.Name(), name))
	}
	root, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer root.Close()
	return incomplete(from, archive.Unpack(root, stream, c.skipped))
}
