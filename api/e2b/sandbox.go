package e2b

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/traffic"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

type sandboxAPI struct {
	sandboxes Sandboxes
	traffic   Traffic
	snapshots snapshotAPI // a create may name a snapshot in place of a template
	domain    string
}

// summary is a sandbox in a list. The Python SDK fails on a missing key, and on a null list or map.
type summary struct {
	SandboxID       string            `json:"sandboxID"`
	TemplateID      string            `json:"templateID"`
	Alias           string            `json:"alias"`
	ClientID        string            `json:"clientID"`
	EnvdVersion     string            `json:"envdVersion"`
	State           string            `json:"state"`
	StartedAt       time.Time         `json:"startedAt"`
	EndAt           time.Time         `json:"endAt"`
	CPUCount        int               `json:"cpuCount"`
	MemoryMB        int               `json:"memoryMB"`
	DiskSizeMB      int               `json:"diskSizeMB"`
	Metadata        map[string]string `json:"metadata,omitempty"`
	PausedRetention *seconds          `json:"pausedRetentionSeconds"`
	ExpiresAt       *time.Time        `json:"expiresAt"`
}

func summaryOf(s sandboxes.Sandbox) summary {
	end := cmp.Or(s.Deadline, s.PausedAt)
	if end.IsZero() { // it lives as long as its job, which E2B cannot say
		end = s.StartedAt.AddDate(100, 0, 0)
	}
	listed := summary{
		SandboxID: s.ID, TemplateID: s.Template, Alias: s.Template, ClientID: "yurt", EnvdVersion: envd.Version,
		State: string(s.State), StartedAt: timestamp(s.StartedAt), EndAt: timestamp(end),
		CPUCount: s.VCPUs, MemoryMB: s.MemoryMiB, DiskSizeMB: s.DiskMiB, Metadata: s.Metadata,
	}
	if !s.KeptUntil.IsZero() { // a crash has paused it
		listed.ExpiresAt, listed.PausedRetention = new(timestamp(s.KeptUntil)), new(seconds(s.KeptUntil.Sub(s.PausedAt)/time.Second))
	}
	return listed
}

// timestamp drops the nanoseconds, which no SDK can hold.
func timestamp(t time.Time) time.Time { return t.UTC().Truncate(time.Microsecond) }

// detail is a sandbox with the way into it. It answers create, connect and get alike.
type detail struct {
	summary
	Domain       string  `json:"domain,omitempty"`
	AccessToken  string  `json:"envdAccessToken"`
	TrafficToken string  `json:"trafficAccessToken,omitempty"`
	Internet     *bool   `json:"allowInternetAccess,omitempty"`
	Network      network `json:"network"`
	Lifecycle    struct {
		OnTimeout  string `json:"onTimeout"`
		AutoResume bool   `json:"autoResume"`
	} `json:"lifecycle"`
}

func (a sandboxAPI) replyWithAccess(c call, status int, s sandboxes.Sandbox, err error) error {
	if err != nil {
		return err
	}
	body, err := a.detailOf(c, s)
	return c.reply(status, body, err)
}

func (a sandboxAPI) detailOf(c call, s sandboxes.Sandbox) (*detail, error) {
	tokens, err := a.traffic.Tokens(c.Context(), s.Ref)
	if err != nil {
		return nil, err
	}
	if !c.caller.Has(auth.User) { // they would let a viewer in
		tokens = traffic.Tokens{}
	}
	// A public sandbox needs its traffic token too, for the code interpreter's contexts.
	body := &detail{summary: summaryOf(s), AccessToken: tokens.Access, TrafficToken: tokens.Traffic}
	body.Network, body.Internet = networkOf(s)
	body.Lifecycle.OnTimeout, body.Lifecycle.AutoResume = "kill", s.Lifecycle.WakeOnRequest
	if s.Lifecycle.PauseAtTimeout {
		body.Lifecycle.OnTimeout = "pause"
	}
	if a.domain != "" && strings.EqualFold(c.Host, "api."+a.domain) {
		body.Domain = a.domain
	}
	return body, nil
}

func (a sandboxAPI) get(c call) error {
	s, err := a.sandboxes.Get(c.Context(), c.caller, c.id())
	return a.replyWithAccess(c, http.StatusOK, s, err)
}

type refreshRequest struct {
	Duration *seconds `json:"duration"`
}

func (a sandboxAPI) refresh(c call, body refreshRequest) (err error) {
	if timeout := body.Duration.or(defaultTimeoutV1); timeout == 0 {
		_, err = a.sandboxes.Get(c.Context(), c.caller, c.id())
	} else {
		_, err = a.sandboxes.Extend(c.Context(), c.caller, c.id(), timeout)
	}
	return c.done(unlessPaused(err))
}

type timeoutRequest struct {
	Timeout *seconds `json:"timeout"`
}

func (a sandboxAPI) setTimeout(c call, body timeoutRequest) error {
	switch timeout := body.Timeout.or(-1); {
	case timeout < 0:
		return fault.New(fault.Invalid, "timeout must be a number of seconds from now")
	case timeout == 0:
		return c.done(unlessPaused(a.expire(c)))
	default:
		_, err := a.sandboxes.SetTimeout(c.Context(), c.caller, c.id(), timeout)
		return c.done(unlessPaused(err))
	}
}

func (a sandboxAPI) kill(c call) error {
	return c.done(a.sandboxes.Destroy(c.Context(), c.caller, c.id()))
}

const nextTokenHeader = "X-Next-Token"

func (a sandboxAPI) listPage(c call) error {
	request, err := listRequest(c)
	if err != nil {
		return err
	}
	if request.State, err = parseState(c.words("state")); err != nil {
		return err
	}
	page, err := a.sandboxes.List(c.Context(), c.caller, request)
	return c.replyWithNext(rest.Map(page.Sandboxes, summaryOf), page.Next, err)
}

// listAll is the old route, which has no pages and no paused sandboxes.
func (a sandboxAPI) listAll(c call) error {
	request, err := listRequest(c)
	if err != nil {
		return err
	}
	request.State = sandboxes.Running
	var all []sandboxes.Sandbox
	for {
		page, err := a.sandboxes.List(c.Context(), c.caller, request)
		if err != nil {
			return err
		}
		all = append(all, page.Sandboxes...)
		if request.Cursor = page.Next; page.Next == "" {
			return c.reply(http.StatusOK, rest.Map(all, summaryOf), nil)
		}
	}
}

func listRequest(c call) (sandboxes.ListRequest, error) {
	query := c.URL.Query()
	limit, limitErr := c.number("limit", 0)
	metadata, metadataErr := parseMetadata(query.Get("metadata"))
	request := sandboxes.ListRequest{
		Metadata: metadata, Template: c.templateRef(query.Get("template")), OldestFirst: query.Get("order") == "asc",
		Limit: int(min(limit, spec.MaxPageSize)), Cursor: query.Get("nextToken"),
	}
	if !slices.Contains([]string{"", "asc", "desc"}, query.Get("order")) {
		return request, fault.New(fault.Invalid, "order must be asc or desc")
	}
	if text := query.Get("startedAfter"); text != "" {
		var err error
		if request.StartedAfter, err = time.Parse(time.RFC3339, text); err != nil {
			return request, fault.New(fault.Invalid, "startedAfter must be a time such as 2030-01-02T15:04:05Z")
		}
	}
	return request, cmp.Or(limitErr, metadataErr)
}

// parseMetadata reads a filter, which is a query string whose keys and values were escaped once more.
func parseMetadata(filter string) (map[string]string, error) {
	malformed := fault.New(fault.Invalid, "metadata must be a query string such as user=abc&app=prod, URL-encoded")
	pairs, err := url.ParseQuery(filter)
	if err != nil {
		return nil, malformed
	}
	metadata := map[string]string{}
	for escaped, values := range pairs {
		key, keyErr := url.PathUnescape(escaped)
		value, valueErr := url.PathUnescape(values[0])
		if keyErr != nil || valueErr != nil || len(values) > 1 {
			return nil, malformed
		}
		metadata[key] = value
	}
	return metadata, nil
}

// parseState gives "" for both states.
func parseState(states []string) (sandboxes.State, error) {
	for _, state := range states {
		if state != "running" && state != "paused" {
			return "", fault.New(fault.Invalid, "state must be running or paused")
		}
	}
	if states = slices.Compact(states); len(states) == 1 {
		return sandboxes.State(states[0]), nil
	}
	return "", nil
}
