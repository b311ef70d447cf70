package e2b

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// The SDKs leave these to the server, so programs rely on E2B's.
const (
	defaultTimeout   = 5 * time.Minute
	defaultTimeoutV1 = 15 * time.Second
)

// seconds is a timeout that a request may leave out.
type seconds int32

func (s *seconds) or(absent time.Duration) time.Duration {
	if s == nil {
		return absent
	}
	return time.Duration(*s) * time.Second
}

// newSandbox has no field for "secure": every sandbox is, and the SDKs use a token whenever they get one.
// Nor has it one for "mcp": the SDKs start that gateway themselves, and fail if the template lacks it.
type newSandbox struct {
	TemplateID string            `json:"templateID"`
	Timeout    *seconds          `json:"timeout"`
	Metadata   map[string]string `json:"metadata"`
	EnvVars    map[string]string `json:"envVars"`
	CPUCount   int               `json:"cpuCount"`
	MemoryMB   int               `json:"memoryMB"`
	Internet   *bool             `json:"allow_internet_access"`
	Network    network           `json:"network"`

	lifecycle
	IAM struct {
		Tokens map[string]json.RawMessage `json:"tokens"`
	} `json:"iam"`
	VolumeMounts []json.RawMessage `json:"volumeMounts"`
}

func (n newSandbox) checkSupported() error {
	switch {
	case len(n.IAM.Tokens) > 0:
		return unsupported("iam tokens")
	case len(n.VolumeMounts) > 0:
		return unsupported("volumes")
	}
	for _, value := range n.EnvVars {
		if strings.Contains(value, "${e2b.") {
			return unsupported("a secret's placeholder in an environment variable; put it in a header of network.rules")
		}
	}
	return nil
}

func (a sandboxAPI) createV1(c call, n newSandbox) error { return a.create(c, n, defaultTimeoutV1) }
func (a sandboxAPI) createV2(c call, n newSandbox) error { return a.create(c, n, defaultTimeout) }

func (a sandboxAPI) create(c call, body newSandbox, timeout time.Duration) error {
	if timeout = body.Timeout.or(timeout); timeout <= 0 {
		return fault.New(fault.Invalid, "timeout must be at least one second")
	}
	egress, egressErr := body.Network.egress(body.Internet)
	ingress, ingressErr := body.Network.ingress()
	lifecycle, lifecycleErr := body.lifecycleRequest()
	if err := cmp.Or(body.checkSupported(), egressErr, ingressErr, lifecycleErr); err != nil {
		return err
	}
	created, err := a.createFromEither(c, sandboxes.CreateRequest{
		Template: body.TemplateID, Options: spec.Options{Timeout: timeout, Env: body.EnvVars, Lifecycle: lifecycle}, Metadata: body.Metadata,
		VCPUs: body.CPUCount, MemoryMiB: body.MemoryMB, Ingress: ingress, Egress: egress,
		IdempotencyKey: c.Header.Get("Idempotency-Key"),
	})
	return a.replyWithAccess(c, http.StatusCreated, created.Sandbox, err)
}

// createFromEither starts from the template or the snapshot that r.Template names, since E2B has one field for both. A template wins,
// so that nobody can shadow it with a snapshot. Only for a full name, which is a named snapshot's id, does the snapshot win.
func (a sandboxAPI) createFromEither(c call, r sandboxes.CreateRequest) (sandboxes.Created, error) {
	name, fromSnapshot := r.Template, r
	r.Template, fromSnapshot.Template, fromSnapshot.Snapshot = c.baseRef(name), "", c.snapshotRef(name)
	isSnapshot := isSnapshotID(fromSnapshot.Snapshot)
	if !isSnapshot && c.isFullName(name) {
		var err error
		if isSnapshot, err = a.snapshots.has(c, name); err != nil {
			return sandboxes.Created{}, err
		}
	}
	if !isSnapshot {
		created, err := a.sandboxes.Create(c.Context(), c.caller, r)
		// A repeat of a create from a snapshot finds its idempotency key taken by what looks like another request.
		if code := fault.CodeOf(err); code != fault.TemplateNotFound && code != fault.Conflict {
			return created, err
		}
		if found, failure := a.snapshots.has(c, name); !found {
			return created, cmp.Or(failure, err)
		}
	}
	return a.sandboxes.Create(c.Context(), c.caller, fromSnapshot)
}

type forkResult struct {
	Sandbox *detail    `json:"sandbox,omitempty"`
	Error   *errorBody `json:"error,omitempty"`
}

func (a sandboxAPI) fork(c call) error {
	body := struct {
		Timeout *seconds `json:"timeout"`
		Count   int      `json:"count"`
	}{Count: 1}
	if err := c.decode(&body); err != nil {
		return err
	}
	timeout := body.Timeout.or(defaultTimeoutV1)
	if timeout <= 0 || body.Count < 1 {
		return fault.New(fault.Invalid, "timeout and count must each be at least 1")
	}
	forked, err := a.sandboxes.Fork(c.Context(), c.caller, sandboxes.ForkRequest{Source: c.id(), Count: body.Count, Timeout: timeout})
	if err != nil {
		return err
	}
	results := make([]forkResult, len(forked.Children))
	for i, child := range forked.Children {
		if err = child.Err; err == nil {
			results[i].Sandbox, err = a.detailOf(c, child.Sandbox)
		}
		if err != nil {
			results[i].Error = new(c.errorOf(err))
		}
	}
	return c.reply(http.StatusCreated, results, nil)
}
