package v1

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

func TestTheRoutesAreThoseOfTheSpecification(t *testing.T) {
	unmatched := routes(new(control.Plane))
	// OpenAPI cannot say "any method, any path".
	delete(unmatched, portRoute)
	delete(unmatched, portRoute+"/{path...}")
	eachOperation(t, func(method, path string, _ *openapi3.Operation, query []string) {
		pattern := method + " " + path
		switch to, listed := unmatched[pattern]; {
		case strings.HasPrefix(path, portRoute):
		case !listed:
			t.Errorf("%s is not in routes", pattern)
		case !slices.Equal(to.handler.query, query):
			t.Errorf("%s takes %q, and the specification says %q", pattern, to.handler.query, query)
		case to.action.Role == auth.Viewer && method != http.MethodGet:
			t.Errorf("a viewer may %s", pattern)
		}
		delete(unmatched, pattern)
	})
	for pattern := range unmatched {
		t.Errorf("%s is not in the specification", pattern)
	}
}

func decodeParams[Params any](query string, header http.Header) (params Params, _ error) {
	r := httptest.NewRequest(http.MethodGet, "/?"+query, nil)
	r.Header = header
	err := withParams(func(_ call, decoded Params) error {
		params = decoded
		return nil
	}).serve(call{Request: r})
	return params, err
}

func TestEachKindOfParameterIsDecoded(t *testing.T) {
	list, err := decodeParams[model.ListSandboxesParams]("metadata=a%3D1,2&metadata=b%3D3&pool=p&limit=7&oldest_first=true&started_after=2030-01-02T15:04:05Z", nil)
	want := model.ListSandboxesParams{
		Metadata: []string{"a=1,2", "b=3"}, Pool: "p", Limit: 7, OldestFirst: true, StartedAfter: time.Date(2030, 1, 2, 15, 4, 5, 0, time.UTC),
	}
	if err != nil || !reflect.DeepEqual(list, want) {
		t.Errorf("got %+v, %v", list, err)
	}
	if watch, err := decodeParams[model.WatchEventsParams]("", nil); err != nil || watch != (model.WatchEventsParams{}) {
		t.Errorf("no parameters gave %+v, %v", watch, err)
	}
	watch, err := decodeParams[model.WatchEventsParams]("follow=false", http.Header{"Last-Event-Id": {"9"}})
	if err != nil || !reflect.DeepEqual(watch, model.WatchEventsParams{Follow: new(false), LastEventID: "9"}) {
		t.Errorf("got %+v, %v", watch, err)
	}
	if _, err := decodeParams[model.CreateSandboxParams]("", http.Header{"Idempotency-Key": {"a", "b"}}); fault.CodeOf(err) != fault.Invalid {
		t.Errorf("two idempotency keys gave %v", err)
	}
}
