package build

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"path"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/recipe"
)

// cachesDir has a stage's caches between its steps. It is removed after the last.
const cachesDir = "/.yurt-caches"

// withCaches moves each cache to its target for the time of run. It mounts nothing, since an image need have no program for that.
// A failure ends the build, so nothing is moved back then.
func (w *stepRunner) withCaches(ctx context.Context, caches []recipe.Cache, run func() error) error {
	if len(caches) == 0 {
		return run()
	}
	target, err := w.place(ctx, caches[0].Target)
	if err != nil {
		return err
	} else if len(target) > recipe.MaxPathBytes {
		return fault.Invalidf("a cache's target may have %d bytes", recipe.MaxPathBytes)
	}
	home, hidden := path.Join(cachesDir, hexid.Digest(cmp.Or(caches[0].ID, target))), fmt.Sprint(cachesDir, "/hidden-", len(caches))
	existing, err := w.nearestDir(ctx, path.Dir(target))
	if err == nil {
		err = w.makeCache(ctx, home, caches[0])
	}
	for _, step := range []func() error{
		func() error { return w.moveIfThere(ctx, target, hidden) },
		func() error { return w.moveIfThere(ctx, home, target) },
		func() error { return w.withCaches(ctx, caches[1:], run) },
		func() error { return w.moveIfThere(ctx, target, home) },
		func() error { return w.moveIfThere(ctx, hidden, target) },
		func() error { return w.removeEmpty(ctx, path.Dir(target), existing) },
	} {
		if err == nil {
			err = step()
		}
	}
	return err
}

func (w *stepRunner) makeCache(ctx context.Context, home string, c recipe.Cache) error {
	if there, err := w.isDir(ctx, home); there || err != nil {
		return err
	}
	dir := tar.Header{Typeflag: tar.TypeDir, Name: path.Base(home), Mode: int64(cmp.Or(c.Mode, 0o755))}
	return w.writeMembers(ctx, fmt.Sprint(c.UID, ":", c.GID), cachesDir, member{header: dir})
}

func (w *stepRunner) moveIfThere(ctx context.Context, from, to string) error {
	if _, err := w.guest.Move(ctx, superuser, from, to); fault.CodeOf(err) != fault.NotFound {
		return err
	}
	return nil
}

// nearestDir returns dir, or the closest of its parents that exists.
func (w *stepRunner) nearestDir(ctx context.Context, dir string) (string, error) {
	if there, err := w.isDir(ctx, dir); there || err != nil || dir == "/" {
		return dir, err
	}
	return w.nearestDir(ctx, path.Dir(dir))
}

// removeEmpty removes dir and its parents below stop, for as long as they are empty. They were made only to hold a cache.
func (w *stepRunner) removeEmpty(ctx context.Context, dir, stop string) error {
	for ; dir != stop; dir = path.Dir(dir) {
		if entries, err := w.guest.List(ctx, superuser, dir, 1); len(entries) > 0 || err != nil && fault.CodeOf(err) != fault.NotFound {
			return err
		}
		if err := w.guest.Remove(ctx, superuser, dir); err != nil {
			return err
		}
	}
	return nil
}
