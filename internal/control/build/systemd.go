package build

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
)

// bootsSystemd decides that for the build which is made of a sandbox's files.
func (b *builder) bootsSystemd(ctx context.Context, id string) (bool, error) {
	if b.recipe.NoSystemd {
		return false, nil
	}
	r, _, err := b.settingsOf(ctx, id)
	if err != nil {
		return false, err
	}
	files := b.service.Traffic.Envd(tracker.RefOf(r))
	for _, path := range guest.SystemdPaths {
		if _, err := files.Stat(ctx, superuser, path); err == nil {
			b.log.say("info", "The template has systemd, which will start its enabled services; --no-systemd turns that off")
			return true, nil
		} else if code := fault.CodeOf(err); code != fault.NotFound && code != fault.Invalid {
			return false, err
		}
	}
	return false, nil
}
