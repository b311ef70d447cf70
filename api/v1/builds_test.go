package v1

import (
	"maps"
	"reflect"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/recipe"
)

// jsonPaths returns the dotted name of every plain value in a type.
func jsonPaths(t reflect.Type, prefix string) map[string]bool {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return map[string]bool{prefix: true}
	}
	paths := map[string]bool{}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		maps.Copy(paths, jsonPaths(field.Type, prefix+"."+name))
	}
	return paths
}

// recipe.Recast would drop a field that only one of them has.
func TestThePublicRecipeHasEveryFieldOfTheRealOne(t *testing.T) {
	want := jsonPaths(reflect.TypeFor[recipe.Recipe](), "")
	maps.DeleteFunc(want, func(path string, _ bool) bool {
		return strings.HasPrefix(path, ".size.") || strings.HasPrefix(path, ".egress.") || path == ".pool" || path == ".force"
	})
	if got := jsonPaths(reflect.TypeFor[model.Recipe](), ""); !maps.Equal(got, want) {
		t.Errorf("the specification has\n%v\nand package recipe\n%v", got, want)
	}
}

func TestABuildRequestBecomesARecipeAndBack(t *testing.T) {
	var request model.BuildRequest
	if err := decodeJSON([]byte(`{"template": "web", "memory_mb": 256, "pool": "p", "no_cache": true, "egress": {"allow": []},
		"recipe": {"base": {"template": "slim"}, "steps": [{"run": {"shell": "make"}}], "start": []}}`), &request); err != nil {
		t.Fatal(err)
	}
	got, err := recipeFor(request)
	// An empty start removes the base's, and an absent ready keeps it.
	want := recipe.Recipe{
		Base: recipe.Base{Template: "slim"}, Steps: []recipe.Step{{Run: &recipe.Run{Shell: "make"}}}, Start: []string{},
		Size: recipe.Size{MemoryMiB: 256}, Pool: "p", Force: true, Egress: policy.Request{Allow: []string{}},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
	if back := buildOf(build.Build{Report: build.Report{Recipe: &got}}).Recipe; !reflect.DeepEqual(*back, request.Recipe) {
		t.Errorf("it is shown as %#v", back)
	}
	request.Recipe.Steps = append(request.Recipe.Steps, model.Step{})
	if _, err := recipeFor(request); err == nil || !strings.Contains(err.Error(), "step 2") {
		t.Errorf("an empty step gave %v", err)
	}
}
