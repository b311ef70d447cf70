package v1

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

func (s *server) ReadFile(w http.ResponseWriter, r *http.Request, id model.ID, params model.ReadFileParams) {
	s.inGuest(w, r, id, func(guest *envd.Client) error { return sendFile(w, r, guest, params.User, params.Path) })
}

func sendFile(w http.ResponseWriter, r *http.Request, guest *envd.Client, user, path string) error {
	byteRange := r.Header.Get("Range")
	// HTTP lets a server send it all instead of several ranges. It must for If-Range, having given nothing to compare.
	if strings.Contains(byteRange, ",") || r.Header.Get("If-Range") != "" {
		byteRange = ""
	}
	part, err := guest.ReadRange(r.Context(), user, path, byteRange)
	if errors.Is(err, envd.ErrBadRange) {
		return fault.New(codeBadRange, "%s", err)
	} else if err != nil {
		return err
	}
	if part.Range != "" {
		w.Header().Set("Content-Range", part.Range)
	}
	download(w, "application/octet-stream", part.Content, part.Size)
	return nil
}

func (s *server) WriteFile(w http.ResponseWriter, r *http.Request, id model.ID, params model.WriteFileParams) {
	s.askGuest(w, r, id, func(guest *envd.Client) (any, error) { return nil, receive(r, guest.Write, params.User, params.Path) })
}

func receive(r *http.Request, write func(ctx context.Context, user, path string, content io.Reader) error, user, path string) error {
	content, err := upload(r)
	if err != nil {
		return err
	}
	return write(r.Context(), user, path, content)
}

func (s *server) ReadArchive(w http.ResponseWriter, r *http.Request, id model.ID, params model.ReadArchiveParams) {
	s.inGuest(w, r, id, func(guest *envd.Client) error {
		archive, err := guest.ReadArchive(r.Context(), params.User, params.Path)
		if err == nil {
			download(w, "application/x-tar", archive, -1)
		}
		return err
	})
}

func (s *server) WriteArchive(w http.ResponseWriter, r *http.Request, id model.ID, params model.WriteArchiveParams) {
	s.askGuest(w, r, id, func(guest *envd.Client) (any, error) {
		return nil, receive(r, guest.WriteArchive, params.User, params.Path)
	})
}

func (s *server) RemoveFile(w http.ResponseWriter, r *http.Request, id model.ID, params model.RemoveFileParams) {
	s.askGuest(w, r, id, func(guest *envd.Client) (any, error) { return nil, guest.Remove(r.Context(), params.User, params.Path) })
}

func (s *server) StatFile(w http.ResponseWriter, r *http.Request, id model.ID, params model.StatFileParams) {
	s.askGuest(w, r, id, func(guest *envd.Client) (any, error) {
		entry, err := guest.Stat(r.Context(), params.User, params.Path)
		return fileOf(entry), err
	})
}

func (s *server) ListFiles(w http.ResponseWriter, r *http.Request, id model.ID, params model.ListFilesParams) {
	s.askGuest(w, r, id, func(guest *envd.Client) (any, error) {
		depth, err := positive(r, "depth", params.Depth, 1)
		if err != nil {
			return nil, err
		}
		entries, err := guest.List(r.Context(), params.User, params.Path, depth)
		return model.FileList{Files: convert(entries, fileOf)}, err
	})
}

func (s *server) MakeDirectory(w http.ResponseWriter, r *http.Request, id model.ID, params model.MakeDirectoryParams) {
	s.askGuest(w, r, id, func(guest *envd.Client) (any, error) {
		entry, err := guest.MakeDir(r.Context(), params.User, params.Path)
		// The agent answers as E2B's does: a directory that exists is a conflict, and a file in the way is invalid.
		if code := fault.CodeOf(err); code == fault.Conflict || code == fault.Invalid {
			if existing, err := guest.Stat(r.Context(), params.User, params.Path); err == nil && existing.Type == envd.Directory {
				return fileOf(existing), nil
			} else if err == nil {
				return nil, fault.New(fault.Conflict, "%q exists and is not a directory", params.Path)
			}
		}
		return fileOf(entry), err
	})
}

func (s *server) MoveFile(w http.ResponseWriter, r *http.Request, id model.ID, params model.MoveFileParams) {
	s.askGuest(w, r, id, func(guest *envd.Client) (any, error) {
		entry, err := guest.Move(r.Context(), params.User, params.Path, params.To)
		return fileOf(entry), err
	})
}

func (s *server) WatchFiles(w http.ResponseWriter, r *http.Request, id model.ID, params model.WatchFilesParams) {
	s.inGuest(w, r, id, func(guest *envd.Client) error {
		watcher, err := guest.Watch(r.Context(), params.User, params.Path, params.Recursive)
		if err != nil {
			return err
		}
		defer watcher.Close()
		events := startEvents(w, model.FileEvent{Type: model.EventStart})
		defer events.close()
		for {
			change, err := watcher.Next()
			if err != nil {
				events.send(model.FileEvent{Type: model.EventError, Error: errorOf(r, s.diagnose(r, id, err))})
				return nil
			}
			if !events.send(model.FileEvent{Type: change.Type, Name: change.Name}) {
				return nil
			}
		}
	})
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
