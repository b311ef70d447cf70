package v1

import (
	"errors"

	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/control/traffic"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

// guests reaches the caller's sandboxes, for the calls on their commands, files and ports.
type guests struct {
	traffic   *traffic.Router
	sandboxes *sandboxes.Service
}

func (g guests) reach(c call, use func(tracker.Ref) error) error {
	ref, err := g.traffic.Find(c.Context(), c.caller, c.id())
	if err != nil {
		return err
	}
	return g.diagnose(c, use(ref))
}

// inGuest is withParams for a route that calls the agent of the sandbox that its path names.
func inGuest[Params any](g guests, serve func(call, *envd.Client, Params) error) handler {
	return withParams(func(c call, params Params) error {
		return g.reach(c, func(ref tracker.Ref) error { return serve(c, g.traffic.Envd(ref), params) })
	})
}

// diagnose tells a sandbox that has ended or paused from one that does not answer.
func (g guests) diagnose(c call, err error) error {
	if fault.CodeOf(err) != fault.Unavailable || errors.Is(err, envd.ErrOverdue) {
		return err
	}
	switch sandbox, gone := g.sandboxes.Get(c.Context(), c.caller, c.id()); {
	case fault.CodeOf(gone) == fault.SandboxNotFound:
		return fault.New(fault.SandboxNotFound, "sandbox %s has ended: it was destroyed, reached its timeout or crashed", c.id())
	case sandbox.State == sandboxes.Paused:
		return fault.Wrap(err, fault.SandboxPaused, "sandbox %s is paused, which ends its connections but not its commands; resume it with `yurt resume %[1]s`", c.id())
	}
	return err
}
