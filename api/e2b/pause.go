package e2b

import (
	"context"
	"net/http"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// healthWithin is how long an agent may take to answer before a strict pause is refused.
const healthWithin = 10 * time.Second

// lifecycle is part of a create. What it leaves out is the pool's.
type lifecycle struct {
	AutoPause       *bool `json:"autoPause"`
	AutoPauseMemory *bool `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled *bool `json:"enabled"`
	} `json:"autoResume"`
	PausedRetention *int64 `json:"pausedRetentionSeconds"`
}

func (l lifecycle) lifecycleRequest() (spec.LifecycleRequest, error) {
	request := spec.LifecycleRequest{PauseAtTimeout: l.AutoPause, WakeOnRequest: l.AutoResume.Enabled}
	switch {
	case l.PausedRetention != nil:
		return request, errRetention
	case !isFalse(l.AutoPauseMemory): // no pool has the setting, and an older node would refuse even a false
	case l.AutoPause == nil || !*l.AutoPause:
		return request, fault.Invalidf("autoPauseMemory=false needs autoPause=true")
	case l.AutoResume.Enabled != nil && *l.AutoResume.Enabled:
		return request, fault.Invalidf("autoPauseMemory=false cannot be combined with autoResume, since no request wakes a sandbox that has no memory")
	default:
		request.PauseDiskOnly, request.WakeOnRequest = new(true), new(false)
	}
	return request, nil
}

var errRetention = unsupported("a limit on how long a sandbox stays paused; it stays until it is killed")

// setPausedRetention takes only null, which is what every sandbox has.
func (a sandboxAPI) setPausedRetention(c call, body lifecycle) error {
	if body.PausedRetention != nil {
		return errRetention
	}
	_, err := a.sandboxes.Get(c.Context(), c.caller, c.id())
	return c.done(err)
}

type pauseRequest struct {
	Memory *bool `json:"memory"`
	Strict bool  `json:"requireHealthyGuest"`
}

func (a sandboxAPI) pause(c call, body pauseRequest) error {
	if body.Strict {
		if err := a.checkHealthy(c); err != nil {
			return err
		}
	}
	pause := a.sandboxes.Pause
	if isFalse(body.Memory) {
		pause = a.sandboxes.PauseDiskOnly
	}
	s, changed, err := pause(c.Context(), c.caller, c.id())
	switch {
	case err == nil && !changed:
		return fault.New(fault.Conflict, "sandbox %s is already paused", s.ID)
	case fault.CodeOf(err) == fault.Conflict: // to the SDKs, any 409 means "already paused"
		return fault.Wrap(err, fault.Invalid, "%s", fault.Public(err).Message)
	}
	return c.done(err)
}

// checkHealthy fails if the sandbox runs and its agent does not answer.
func (a sandboxAPI) checkHealthy(c call) error {
	s, err := a.sandboxes.Get(c.Context(), c.caller, c.id())
	if err != nil || s.State == sandboxes.Paused {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Context(), healthWithin)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://sandbox/health", nil)
	if err != nil {
		return err
	}
	reply, err := a.traffic.Transport(s.Ref, guest.EnvdPort).RoundTrip(request)
	if err == nil {
		reply.Body.Close()
	}
	if err != nil || reply.StatusCode != http.StatusNoContent {
		return fault.Wrap(err, fault.Unavailable, "the agent of sandbox %s does not answer, so a strict pause leaves it running", s.ID)
	}
	return nil
}

// resumption is the body of connect and of resume.
type resumption struct {
	Timeout   *seconds `json:"timeout"`
	Memory    *bool    `json:"memory"`
	CPUCount  int      `json:"cpuCount"`
	MemoryMB  int      `json:"memoryMB"`
	AutoPause *bool    `json:"autoPause"`
}

// change returns a refusal if the request would have s come back in another size, or with another lifecycle.
func (r resumption) change(s sandboxes.Sandbox) error {
	switch {
	case r.CPUCount != 0 && r.CPUCount != s.VCPUs, r.MemoryMB != 0 && r.MemoryMB != s.MemoryMiB:
		return unsupported("resizing a sandbox on connect")
	case r.AutoPause != nil && *r.AutoPause != s.Lifecycle.PauseAtTimeout:
		return unsupported("changing a sandbox's lifecycle on resume")
	}
	return nil
}

func (a sandboxAPI) ensureRunning(c call, body resumption, timeout time.Duration) (sandboxes.Resumed, error) {
	if body != (resumption{Timeout: body.Timeout, Memory: body.Memory}) {
		s, err := a.sandboxes.Get(c.Context(), c.caller, c.id())
		if err == nil {
			err = body.change(s)
		}
		if err != nil {
			return sandboxes.Resumed{}, err
		}
	}
	if isFalse(body.Memory) {
		return a.sandboxes.ResumeFromDisk(c.Context(), c.caller, c.id(), body.Timeout.or(timeout))
	}
	return a.sandboxes.Resume(c.Context(), c.caller, c.id(), body.Timeout.or(timeout))
}

func (a sandboxAPI) connect(c call, body resumption) error {
	resumed, err := a.ensureRunning(c, body, defaultTimeout)
	if resumed.Started {
		return a.replyWithAccess(c, http.StatusCreated, resumed.Sandbox, err)
	}
	return a.replyWithAccess(c, http.StatusOK, resumed.Sandbox, err)
}

// resume is how old SDKs connect: they take a conflict to mean that the sandbox is running.
func (a sandboxAPI) resume(c call, body resumption) error {
	resumed, err := a.ensureRunning(c, body, defaultTimeoutV1)
	if err == nil && !resumed.Started {
		return fault.New(fault.Conflict, "sandbox %s is already running", resumed.ID)
	}
	return a.replyWithAccess(c, http.StatusCreated, resumed.Sandbox, err)
}

// expire does now what the sandbox's timeout would do.
func (a sandboxAPI) expire(c call) error {
	s, err := a.sandboxes.Get(c.Context(), c.caller, c.id())
	switch {
	case err != nil:
		return err
	case s.State == sandboxes.Paused:
		return fault.New(fault.SandboxPaused, "sandbox %s is paused, and has no timeout", s.ID)
	case s.Lifecycle.PauseAtTimeout && s.Lifecycle.PauseDiskOnly:
		_, _, err = a.sandboxes.PauseDiskOnly(c.Context(), c.caller, s.ID)
		return err
	case s.Lifecycle.PauseAtTimeout:
		_, _, err = a.sandboxes.Pause(c.Context(), c.caller, s.ID)
		return err
	}
	return a.sandboxes.Destroy(c.Context(), c.caller, s.ID)
}

// unlessPaused reports a paused sandbox as missing, as E2B does where a call is about a running one's time.
func unlessPaused(err error) error {
	if fault.CodeOf(err) == fault.SandboxPaused {
		return fault.Wrap(err, fault.SandboxNotFound, "%s", fault.Public(err).Message)
	}
	return err
}
