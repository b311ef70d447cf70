package traffic

import (
	"context"
	"net/http"

	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// isHealthProbe reports whether a request only asks if one of yurt's own servers is up. E2B's SDKs ask
// that by themselves whenever a stream breaks, as it does at each pause, so it must wake nothing.
func isHealthProbe(request *http.Request, port int) bool {
	return (port == guest.EnvdPort || port == interpreter.Port) && request.URL.Path == "/health" &&
		(request.Method == http.MethodGet || request.Method == http.MethodHead)
}

// probeAgent answers a health probe without connecting to the guest, which would keep an idle sandbox from pausing. It asks the
// node for metrics instead: those come from the same agent, and do not count as use.
func (ro *Router) probeAgent(ctx context.Context, ref tracker.Ref, request *http.Request) (*http.Response, error) {
	_, err := reach(ctx, ro, ref, false, func(n nodeapi.Node) ([]nodeapi.Sample, error) { return n.Metrics(ctx, ref.ID) })
	if err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusNoContent, Header: http.Header{}, Body: http.NoBody, Request: request}, nil
}
