package driver

import (
	"context"
	"errors"
	"os"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
)

// adviser finds what `yurt doctor` is to say of a host that runs Firecracker.
type adviser struct {
	// filters has the verdict on each release's programs, by their stamp, since finding that starts a process.
	filters sync.Map
}

func (a *adviser) advise(ctx context.Context, releases *vmm.Releases) map[string]string {
	all, _ := releases.All(ctx) // the probe has said why there are none
	var advice map[string]string
	for _, release := range all {
		program, isFirecracker := release.VMM.(*firecracker.VMM)
		if !isFirecracker {
			return nil
		}
		if advice == nil {
			advice = firecracker.HostAdvice(os.DirFS("/"))
		}
		known, checked := a.filters.Load(release.Stamp)
		err, _ := known.(error)
		if !checked {
			err = program.CheckFilters(ctx)
		}
		switch {
		case errors.Is(err, firecracker.ErrUnfiltered):
			advice["seccomp"] = err.Error()
		case err != nil:
			advice["seccomp_unknown"] = "Firecracker's seccomp filters could not be checked: " + err.Error()
			continue
		}
		a.filters.Store(release.Stamp, err)
	}
	return advice
}
