package v1

import (
	"net/http"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
)

func TestEachRouteHasAnActionAndAViewerChangesNothing(t *testing.T) {
	eachOperation(t, func(method, path string, _ *openapi3.Operation, _ []string) {
		pattern := method + " " + path
		if strings.HasPrefix(path, portRoute) {
			pattern = portRoute
		}
		switch action, listed := actions[pattern]; {
		case !listed:
			t.Errorf("%s is not in actions", pattern)
		case action.Role == auth.Viewer && method != http.MethodGet:
			t.Errorf("a viewer may %s", pattern)
		}
	})
}
