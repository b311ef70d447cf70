package v1

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

func readFile(c call, guest *envd.Client, params model.ReadFileParams) error {
	byteRange := c.Header.Get("Range")
	// HTTP lets a server send the whole file in place of several ranges. It must for If-Range, since no reply has an ETag to compare.
	if strings.Contains(byteRange, ",") || c.Header.Get("If-Range") != "" {
		byteRange = ""
	}
	part, err := guest.ReadRange(c.Context(), params.User, params.Path, byteRange)
	if errors.Is(err, envd.ErrBadRange) {
		return fault.New(codeBadRange, "%s", err)
	} else if err != nil {
		return err
	}
	if part.Range != "" {
		c.w.Header().Set("Content-Range", part.Range)
	}
	download(c.w, "application/octet-stream", part.Content, part.Size)
	return nil
}

func writeFile(c call, guest *envd.Client, params model.WriteFileParams) error {
	return c.reply(nil, receive(c.Request, guest.Write, params.User, params.Path))
}

func receive(r *http.Request, write func(ctx context.Context, user, path string, content io.Reader) error, user, path string) error {
	content, err := upload(r)
	if err != nil {
		return err
	}
	return write(r.Context(), user, path, content)
}

func readArchive(c call, guest *envd.Client, params model.ReadArchiveParams) error {
	archive, err := guest.ReadArchive(c.Context(), params.User, params.Path)
	if err == nil {
		download(c.w, "application/x-tar", archive, -1)
	}
	return err
}

func writeArchive(c call, guest *envd.Client, params model.WriteArchiveParams) error {
	return c.reply(nil, receive(c.Request, guest.WriteArchive, params.User, params.Path))
}

func removeFile(c call, guest *envd.Client, params model.RemoveFileParams) error {
	return c.reply(nil, guest.Remove(c.Context(), params.User, params.Path))
}

func statFile(c call, guest *envd.Client, params model.StatFileParams) error {
	entry, err := guest.Stat(c.Context(), params.User, params.Path)
	return c.reply(fileOf(entry), err)
}

func listFiles(c call, guest *envd.Client, params model.ListFilesParams) error {
	depth, err := c.positive("depth", params.Depth, 1)
	if err != nil {
		return err
	}
	entries, err := guest.List(c.Context(), params.User, params.Path, depth)
	return c.reply(model.FileList{Files: rest.Map(entries, fileOf)}, err)
}

func makeDirectory(c call, guest *envd.Client, params model.MakeDirectoryParams) error {
	entry, err := guest.MakeDir(c.Context(), params.User, params.Path)
	// The agent answers as E2B's does: a directory that exists is a conflict, and a file in the way is invalid.
	if code := fault.CodeOf(err); code == fault.Conflict || code == fault.Invalid {
		if existing, err := guest.Stat(c.Context(), params.User, params.Path); err == nil && existing.Type == envd.Directory {
			return c.reply(fileOf(existing), nil)
		} else if err == nil {
			return fault.New(fault.Conflict, "%q exists and is not a directory", params.Path)
		}
	}
	return c.reply(fileOf(entry), err)
}

func moveFile(c call, guest *envd.Client, params model.MoveFileParams) error {
	entry, err := guest.Move(c.Context(), params.User, params.Path, params.To)
	return c.reply(fileOf(entry), err)
}

func (g guests) watchFiles(c call, guest *envd.Client, params model.WatchFilesParams) error {
	watcher, err := guest.Watch(c.Context(), params.User, params.Path, params.Recursive)
	if err != nil {
		return err
	}
	defer watcher.Close()
	events := startEvents(c.w, model.FileEvent{Type: model.EventStart})
	defer events.close()
	for {
		change, err := watcher.Next()
		if err != nil {
			events.send(model.FileEvent{Type: model.EventError, Error: c.errorOf(g.diagnose(c, err))})
			return nil
		}
		if !events.send(model.FileEvent{Type: change.Type, Name: change.Name}) {
			return nil
		}
	}
}

func fileOf(e envd.Entry) model.File {
	file := model.File{
		Name:       e.Name,
		Path:       e.Path,
		Type:       string(e.Type),
		Size:       e.Size,
		Mode:       fmt.Sprintf("%04o", e.Mode),
		Owner:      e.Owner,
		Group:      e.Group,
		LinkTarget: e.LinkTarget,
	}
	// JSON has no form for other years, and one such file must not spoil a whole listing.
	if year := e.Modified.UTC().Year(); year >= 0 && year <= 9999 {
		file.ModifiedAt = e.Modified.UTC()
	}
	return file
}
