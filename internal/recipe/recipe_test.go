package recipe

import (
	"io/fs"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
)

const files Upload = "key:0123abcd"

func sample() Recipe {
	return Recipe{Base: Base{Template: "slim"}, Steps: []Step{
		{Env: []Variable{{Name: "A", Value: "1"}}},
		{Copy: &Copy{Upload: files, To: "/app/"}},
		{Run: &Run{Shell: "make"}},
	}}
}

func TestValidateNamesWhatIsWrong(t *testing.T) {
	if err := sample().Validate(); err != nil {
		t.Fatal(err)
	}
	for want, spoil := range map[string]func(*Recipe){
		"exactly one of an image":      func(r *Recipe) { r.Base.Image = "debian" },
		"needs an image":               func(r *Recipe) { r.Base.RegistrySecret = "hub" },
		"cannot name an upload":        func(r *Recipe) { r.Base = Base{Archive: "../x"} },
		"step 1: a step has exactly":   func(r *Recipe) { r.Steps[0].WorkDir = "/" },
		"step 1: the name of a":        func(r *Recipe) { r.Steps[0].Env[0].Name = "A=secret" },
		"step 2: say where":            func(r *Recipe) { r.Steps[1].Copy.To = "" },
		"step 2: a copy's mode":        func(r *Recipe) { r.Steps[1].Copy.Mode = new(fs.FileMode(0o4755)) },
		"step 2: a copy may have":      func(r *Recipe) { r.Steps[1].Copy.Sources = make([]string, maxSources+1) },
		"step 2: the source":           func(r *Recipe) { r.Steps[1].Copy.Sources = []string{"a/../../b"} },
		"step 2: a copy's source may":  func(r *Recipe) { r.Steps[1].Copy.Sources = []string{strings.Repeat("*/", MaxPathBytes)} },
		"step 2: a copy has exactly":   func(r *Recipe) { r.Steps[1].Copy.Stage = "a" },
		"step 2: no earlier stage":     func(r *Recipe) { r.Steps[1].Copy = &Copy{Stage: "a", Sources: []string{"b"}, To: "/"} },
		"stage 1 needs a name":         func(r *Recipe) { r.Stages = []Stage{{Name: "a", Base: Base{Sandbox: "i1"}}} },
		"step 3: a cache needs":        func(r *Recipe) { r.Steps[2].Run.Caches = []Cache{{}} },
		"step 3: give its command":     func(r *Recipe) { r.Steps[2].Run.Argv = []string{"make"} },
		"step 3: a command, a path":    func(r *Recipe) { r.Steps[2].Run.Shell = "a\x00" },
		"start command names no":       func(r *Recipe) { r.Start = []string{""} },
		"cannot have header rules":     func(r *Recipe) { r.Egress.Headers = []policy.HeaderRule{{Host: "a.test", Secret: "s"}} },
		"may have 200":                 func(r *Recipe) { r.Steps = slices.Repeat(r.Steps, MaxSteps) },
		"put long scripts into files":  func(r *Recipe) { r.Steps[2].Run.Shell = strings.Repeat("x", MaxBytes) },
		"be a backslash or a backtick": func(r *Recipe) { r.Escape = "^" },
	} {
		r := sample()
		spoil(&r)
		if err := r.Validate(); err == nil || !strings.Contains(fault.Public(err).Message, want) || strings.Contains(err.Error(), "=secret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAChangeGivesNewKeysFromItsStepOn(t *testing.T) {
	digests := map[Upload]string{files: "one", "key:ffffffff": "one", "key:eeeeeeee": "two"}
	before := sample().Keys("base", digests)
	for name, test := range map[string]struct {
		change func(*Recipe)
		same   int
	}{
		"the last command":           {func(r *Recipe) { r.Steps[2].Run.Shell = "make all" }, 2},
		"the files":                  {func(r *Recipe) { r.Steps[1].Copy.Upload = "key:eeeeeeee" }, 1},
		"a variable":                 {func(r *Recipe) { r.Steps[0].Env[0].Value = "2" }, 0},
		"a credential":               {func(r *Recipe) { r.Egress.Credentials = []policy.Credential{{Host: "a.test", Secret: "s"}} }, 0},
		"no network":                 {func(r *Recipe) { r.Egress.Allow = []string{} }, 0},
		"the same files' other name": {func(r *Recipe) { r.Steps[1].Copy.Upload = "key:ffffffff" }, 3},
		"what no step sees":          {func(r *Recipe) { r.Steps[0].Text, r.Steps[0].Force, r.Start = "line 2", true, Shell("serve") }, 3},
	} {
		r := sample()
		test.change(&r)
		for i, key := range r.Keys("base", digests) {
			if (key == before[i]) != (i < test.same) {
				t.Errorf("%s: step %d, and the first %d should keep their keys", name, i+1, test.same)
			}
		}
	}
	if sample().Keys("another", digests)[0] == before[0] {
		t.Error("two bases share a key")
	}
}

func TestForceEndsTheCache(t *testing.T) {
	r := sample()
	all := r.Cacheable()
	r.Steps[1].Force = true
	some := r.Cacheable()
	r.Force = true
	if got := []int{all, some, r.Cacheable()}; !slices.Equal(got, []int{3, 1, 0}) {
		t.Errorf("got %v", got)
	}
}

func TestWordsAreExpanded(t *testing.T) {
	for _, test := range []struct{ escape, word, want string }{
		{`\`, `"$A b"'$A'\$A`, `base b$A$A`},
		{`\`, `${MISSING:-$ARG}/$MISSING`, `arg/`},
		{`\`, `${A//s/$ARG}-${A%e}`, `baarge-bas`},
		{`\`, `/x:$PATH`, "/x:" + defaultPath},
		{"`", "C:\\$A`$", `C:\base$`},
		{"", `it's "$A" C:\dir \$A`, `it's "base" C:\dir $A`},
		{"", `$HOME/bin`, `/home/ada/bin`},
	} {
		s := Recipe{Escape: test.escape}.Begin(guest.Settings{Env: map[string]string{"A": "base"}, User: "ada:staff"})
		if err := s.Set(Step{Arg: []Variable{{Name: "A", Value: "hidden by ENV"}, {Name: "ARG", Value: "arg"}}}); err != nil {
			t.Fatal(err)
		}
		if got, err := s.Expand(test.word); got != test.want || err != nil {
			t.Errorf("%s gives %q and %v, want %q", test.word, got, err, test.want)
		}
	}
}

func TestFinalSettingsHaveEnvAndNoArg(t *testing.T) {
	base := guest.Settings{Env: map[string]string{"A": "1"}, Cmd: Shell("old"), Start: Shell("old"), Ready: Shell("old")}
	s := Recipe{Entrypoint: []string{"new"}, Start: Shell("new")}.Begin(base)
	for _, step := range []Step{
		{Arg: []Variable{{Name: "TOKEN", Value: "$x", Literal: true}}},
		{Env: []Variable{{Name: "A", Value: "2"}, {Name: "B", Value: "$A$TOKEN"}}},
	} {
		if err := s.Set(step); err != nil {
			t.Fatal(err)
		}
	}
	want := guest.Settings{Env: map[string]string{"A": "2", "B": "1$x"}, Entrypoint: []string{"new"}, Start: Shell("new")}
	if got := s.Final(); !reflect.DeepEqual(got, want) || base.Env["A"] != "1" || s.Environment()["TOKEN"] != "$x" {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAVariableCannotGrowWithoutEnd(t *testing.T) {
	s := Recipe{}.Begin(guest.Settings{Env: map[string]string{"A": "x"}})
	for range 30 {
		if err := s.Set(Step{Env: []Variable{{Name: "A", Value: "$A$A"}}}); fault.CodeOf(err) == fault.Invalid {
			return
		}
	}
	t.Error("it was never refused")
}

func TestASmallRecipeCannotFillTheAPIsMemory(t *testing.T) {
	long := strings.Repeat("x", maxValueBytes)
	s := Recipe{}.Begin(guest.Settings{Env: map[string]string{"A": long, "$": long, "B": long[:100]}})
	for _, word := range []string{strings.Repeat("$A", 200), "${A//x/$A}", "${$//x/$A}", "${B//x/${B//x/${B//x/$B}}}"} {
		if _, err := s.Expand(word); fault.CodeOf(err) != fault.Invalid {
			t.Errorf("%.40s gives %v", word, err)
		}
	}
	var many []Variable
	for i := range 20 {
		many = append(many, Variable{Name: strings.Repeat("V", i+1), Value: "$A"})
	}
	for _, step := range []Step{{Env: many}, {Arg: many}} {
		if err := s.Set(step); fault.CodeOf(err) != fault.Invalid {
			t.Errorf("many long variables give %v", err)
		}
	}
}

// A build that had to do without a step must not keep later builds from trying it.
func TestAStageWithoutAStepSharesOnlyTheKeysBeforeIt(t *testing.T) {
	stage := Stage{Steps: []Step{{WorkDir: "/a"}, {Run: &Run{Shell: "a", Optional: true}, Force: true}, {Run: &Run{Shell: "b"}}}}
	without := Recipe{}.Only(stage.Without(1))
	all, rest := Recipe{}.Only(stage).Keys("", nil), without.Keys("", nil)
	if len(rest) != 3 || rest[0] != all[0] || rest[1] == all[1] || rest[2] == all[2] || without.Cacheable() != 1 {
		t.Errorf("the keys are %q and %q, and %d may be cached", all, rest, without.Cacheable())
	}
}
