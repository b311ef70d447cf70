package e2b

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/fault"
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
	MCP map[string]json.RawMessage `json:"mcp"`
	IAM struct {
		Tokens map[string]json.RawMessage `json:"tokens"`
	} `json:"iam"`
	VolumeMounts []json.RawMessage `json:"volumeMounts"`
}

func (n newSandbox) checkSupported() error {
	switch {
	case n.MCP != nil:
		return unsupported("the MCP gateway")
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

func (a *adapter) createV1(c call) error { return a.create(c, defaultTimeoutV1) }
func (a *adapter) createV2(c call) error { return a.create(c, defaultTimeout) }

func (a *adapter) create(c call, timeout time.Duration) error {
	var body newSandbox
	if err := c.decode(&body); err != nil {
		return err
	}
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
		Template: body.TemplateID, Timeout: timeout, Metadata: body.Metadata, Env: body.EnvVars,
		VCPUs: body.CPUCount, MemoryMiB: body.MemoryMB, Ingress: ingress, Egress: egress, Lifecycle: lifecycle,
		IdempotencyKey: c.Header.Get("Idempotency-Key"),
	})
	if err != nil {
		return err
	}
	return a.replyWithAccess(c, http.StatusCreated, created.Sandbox)
}
