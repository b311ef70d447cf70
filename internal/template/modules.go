package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

const (
	modulesPrefix = "modules"
	modulesFile   = "modules.ext4"
)

// Modules is a read-only disk with all the modules of a guest's kernel. A guest whose root disk came with that kernel has none.
type Modules struct {
	ModulesDisk string `json:"modules_disk,omitempty"`
	// ModulesID is that of the very build in ModulesDisk.
	ModulesID string `json:"modules_id,omitempty"`
}

func modulesEntry(kernel entry) string { return entryName(modulesPrefix, kernel.BuildID) }

func modulesOf(found entry) Modules {
	return Modules{ModulesDisk: filepath.Join(found.dir, modulesFile), ModulesID: found.BuildID}
}

// modulesFor copies the modules from the root disk of the kernel's image, if the build has another root.
func (s *Store) modulesFor(ctx context.Context, kernel entry, build Build) (Modules, error) {
	if kernel.BuildID == build.RootID {
		return Modules{}, nil
	}
	found, err := s.images.ensure(ctx, modulesEntry(kernel), func() {}, func(out, scratch string) error {
		// debugfs exits with 0 whatever happens. If all goes well, it prints only its own version.
		var failure error
		check := func(line string) {
			if !strings.HasPrefix(line, "debugfs ") {
				failure = errors.New(line)
			}
		}
		err := runContained(ctx, scratch, check, "debugfs", "-R", "rdump /usr/lib/modules .", filepath.Join(kernel.dir, rootFile))
		if err := cmp.Or(err, failure); err != nil {
			return err
		}
		return writeDisk(ctx, filepath.Join(scratch, "modules"), filepath.Join(out, modulesFile))
	})
	if err != nil {
		return Modules{}, fmt.Errorf("packing the kernel's modules: %w", err)
	}
	return modulesOf(found), nil
}

// with gives a boot the disk, if there is one.
func (i Image) with(modules Modules) Image {
	if i.Modules = modules; modules.ModulesDisk != "" {
		i.Args += " " + guest.ModulesVariable + "=1"
	}
	return i
}

// presentModules is modulesFor, but builds nothing.
func (s *Store) presentModules(kernel entry, build Build) Modules {
	if found, err := s.images.use(modulesEntry(kernel)); err == nil && kernel.BuildID != build.RootID {
		return modulesOf(found)
	}
	return Modules{}
}
