package e2b

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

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
