package sim

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// fakeTemplates has one template, whose booted snapshot is not there to be stored.
type fakeTemplates struct {
	host.Templates
	*process
}

func (w *world) rootDisk() string { return filepath.Join(w.dir, "root") }

func (t fakeTemplates) Snapshot(ctx context.Context, _ string, shape template.Shape, room template.Room, _ func(string)) (template.Snapshot, error) {
	booted := template.Snapshot{Dir: filepath.Join(t.w.dir, "booted"), ID: "booted", BaseDisk: t.w.rootDisk(), ImageID: "root", VMM: vmmInfo}
	return booted, t.boot(ctx, shape, room)
}

const bootBegun, bootEnded = "boot begun", "boot ended"

// boot is like the real store's: one caller at a time boots a shape, and the boot is lost if that caller leaves.
func (t fakeTemplates) boot(ctx context.Context, shape template.Shape, room template.Room) error {
	w, m := t.w, t.machine
	var needed bool
	var takes time.Duration
	err := w.await(ctx, func() bool {
		if room.Waiting(m.booting[shape]); m.booting[shape] {
			return false
		}
		takes, needed = w.bootTime, w.bootTime > 0 && !m.booted[shape]
		m.booting[shape], m.booted[shape] = needed, !needed
		return true
	})
	if err != nil || !needed {
		return err
	}
	w.tell(bootBegun, m.name, fmt.Sprint(shape))
	err = wait.For(ctx, takes)
	w.change(func() {
		m.booting[shape], m.booted[shape] = false, err == nil
		w.note(bootEnded, m.name, fmt.Sprint(shape))
	})
	return err
}

func (fakeTemplates) Rescue(context.Context, template.Build, func(string)) (template.Image, error) {
	return template.Image{}, nil
}
func (fakeTemplates) Outdated(context.Context, template.Snapshot, template.Shape) bool { return false }
func (t fakeTemplates) BaseDisk(string, string) (string, bool)                         { return t.w.rootDisk(), true }
func (fakeTemplates) Sweep() error                                                     { return nil }
func (fakeTemplates) Prune()                                                           {}
