package dockerfile

import (
	"reflect"
	"slices"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/interpreter"
	"github.com/yurt-sandbox/yurt/internal/recipe"
)

func TestOnlyTheStagesThatTheLastNeedsAreBuilt(t *testing.T) {
	r := planOf(t, `FROM debian AS Tools
ARG OUT=/out
SHELL ["bash", "-ec"]
CMD inherited
FROM tools AS build
RUN make  all
FROM build AS test
ARG ONLY_HERE
COPY missing /
FROM tools
COPY --link --from=BUILD $OUT/app* /bin/
COPY --from=r.test/uv:1 --chown=1 /uv /bin/
ENTRYPOINT app
`, Options{Context: contextOf(t), Args: map[string]string{"ONLY_HERE": "1"}}).Recipe
	var steps []string
	for _, step := range r.AllSteps() {
		steps = append(steps, step.Text[:len("line 00")])
	}
	if len(r.Stages) != 2 || r.Stages[0].Base.Image != "r.test/uv:1" || r.Stages[1].Base.Image != "debian" || r.Base.Image != "debian" ||
		!slices.Equal(steps, []string{"line 2:", "line 6:", "line 2:", "line 11", "line 12"}) {
		t.Fatalf("got the steps %q of %+v", steps, r)
	}
	for got, want := range map[any]any{
		r.Stages[1].Steps[1].Run: &recipe.Run{Argv: []string{"bash", "-ec", "make  all"}},
		r.Steps[1].Copy:          &recipe.Copy{Stage: "build", Sources: []string{"/out/app*"}, To: "/bin/"},
		r.Steps[2].Copy:          &recipe.Copy{Stage: r.Stages[0].Name, Sources: []string{"/uv"}, To: "/bin/", Owner: "1"},
		&r.Entrypoint:            &[]string{"bash", "-ec", "app"},
		&r.Cmd:                   new([]string),
	} {
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestWhatOnlyDockerUsesIsAccepted(t *testing.T) {
	plan := planOf(t, `FROM e2bdev/code-interpreter:latest
ARG U=1000
HEALTHCHECK --interval=5s CMD curl localhost
STOPSIGNAL SIGQUIT
VOLUME ["/a", "/b"]
RUN --mount=type=cache,target=$HOME/.cache,uid=$U,mode=0700,sharing=locked --mount=id=apt,dst=/var/cache/apt,type=cache true
`, Options{})
	r := plan.Recipe
	caches := []recipe.Cache{{Target: "$HOME/.cache", UID: 1000, Mode: 0o700}, {Target: "/var/cache/apt", ID: "apt"}}
	if r.Base.Template != interpreter.Template || len(plan.Notices) != 2 || len(r.Steps) != 4 ||
		r.Steps[1].Copy.To != "/a/" || r.Steps[2].Copy.To != "/b/" || !slices.Equal(r.Steps[3].Run.Caches, caches) || r.Steps[3].Run.User != "root" {
		t.Errorf("got %+v, with the notices %q", r, plan.Notices)
	}
}
