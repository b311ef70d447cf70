package dockerfile

import (
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/recipe"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func planOf(t *testing.T, text string, options Options) *Plan {
	t.Helper()
	plan, err := Parse(strings.NewReader(text), options)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func keysOf(plan *Plan) []string {
	digests := map[recipe.Upload]string{}
	for name := range plan.Uploads {
		digests[name] = name.Digest()
	}
	return plan.Recipe.Keys(plan.Recipe.Base, digests)
}

const sample = `FROM debian:13
ENV A=1 B="two  words"
WORKDIR /app
COPY --chown=app a.txt ./
RUN [ -d "$HOME" ] && pip install x[y] && echo 'a  b' > c
RUN <<EOF
echo one
echo two
EOF
USER app
CMD serve --port 80
`

func TestHowAFileIsSavedChangesNothing(t *testing.T) {
	options := Options{Context: contextOf(t, "a.txt=a")}
	want := planOf(t, sample, options)
	lower := strings.NewReplacer("FROM", "from", "ENV", "env", "WORKDIR", "Workdir", "COPY", "copy", "RUN", "run", "USER", "user", "CMD", "cmd")
	continued := strings.NewReplacer(" && ", " \\\n    # why\n\t&& ", " B=", " \\  \n    B=", " a.txt", " \\\n  a.txt", " --port", " \\\n  --port", "[ -d", "[ \\\n  -d")
	for name, text := range map[string]string{
		"CRLF":       strings.ReplaceAll(sample, "\n", "\r\n"),
		"BOM":        "\ufeff" + sample,
		"UTF-16":     must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)),
		"lower case": lower.Replace(sample),
		"continued":  continued.Replace(sample),
		"all":        "\ufeff# syntax=docker/dockerfile:1\r\n" + strings.ReplaceAll(continued.Replace(lower.Replace(strings.TrimSpace(sample))), "\n", "\r\n"),
	} {
		got := planOf(t, text, options)
		if !slices.Equal(keysOf(got), keysOf(want)) {
			t.Errorf("%s: other cache keys", name)
		}
		for i := range min(len(got.Recipe.Steps), len(want.Recipe.Steps)) {
			got.Recipe.Steps[i].Text = want.Recipe.Steps[i].Text // it has the line's number
		}
		if !reflect.DeepEqual(got.Recipe, want.Recipe) {
			t.Errorf("%s: got %+v", name, got.Recipe)
		}
	}
	changed, keys := keysOf(planOf(t, strings.Replace(sample, "'a  b'", "'a b'", 1), options)), keysOf(want)
	if len(keys) != 6 || !slices.Equal(changed[:3], keys[:3]) || changed[3] == keys[3] {
		t.Errorf("a change of the fourth step turned %v into %v", keys, changed)
	}
}

func TestCommandsMeanWhatTheyDidToAShell(t *testing.T) {
	for command, want := range map[string]string{
		`echo  "a  b"  'c  d'  e\  f`:                     "a  b c  d e  f",
		`x=${u:-a  b};  echo "$x"`:                        "a  b",
		`echo  "$(echo "a  b")"`:                          "a  b",
		"echo  \"`echo \"a  b\"`\"":                       "a  b",
		`echo  "a\"  b"  # it's`:                          `a"  b`,
		`["echo", "$A  b"]`:                               "$A  b",
		"<<EOF\necho  'a  b'\nEOF":                        "a  b",
		"<<-EOF\n\t#!/bin/cat\n\ttext\n\tEOF":             "#!/bin/cat\ntext",
		"cat <<A &&  cat <<'B'\n$((1+1))  x\nA\n$HOME\nB": "2  x\n$HOME",
	} {
		argv := planOf(t, "FROM x\nRUN "+command, Options{}).Recipe.Steps[0].Run.Command()
		if got := string(must(exec.Command(argv[0], argv[1:]...).Output())); got != want+"\n" {
			t.Errorf("%s printed %q", command, got)
		}
	}
}

func TestVariables(t *testing.T) {
	plan := planOf(t, `ARG TAG=1 HIDDEN=h REGISTRY
FROM --platform=$BUILDPLATFORM ${REGISTRY:-r.test}/app:$TAG$NONE AS only
ARG TAG TARGETARCH GIVEN=default UNSET
ARG ONE=1 TWO=${ONE}2
ENV PATH=/opt:$PATH ONE=env OLD=$ONE
ENV SEEN $TAG $HIDDEN $TARGETARCH $GIVEN ${UNSET-unset} $TWO $ONE '$ONE'
LABEL a=b
ENTRYPOINT []
`, Options{Args: map[string]string{"TAG": "2", "GIVEN": `"$x"`}})
	state := plan.Recipe.Begin(guest.Settings{Env: map[string]string{"PATH": "/base"}, Entrypoint: []string{"old"}})
	for _, step := range plan.Recipe.Steps {
		check(state.Set(step))
	}
	want := guest.Settings{WorkDir: "/", Entrypoint: []string{}, Env: map[string]string{"PATH": "/opt:/base", "ONE": "env", "OLD": "1", "SEEN": `2  amd64 "$x" unset 12 env $ONE`}}
	if got := state.Final(); !reflect.DeepEqual(got, want) || plan.Recipe.Base.Image != "r.test/app:2" {
		t.Errorf("got %+v from %s", got, plan.Recipe.Base.Image)
	}
	if !slices.Equal(plan.Notices, []string{"Dockerfile line 7: LABEL has no effect on a template"}) {
		t.Errorf("the notices are %q", plan.Notices)
	}
}

func TestRefusalsNameTheLine(t *testing.T) {
	dir := contextOf(t, "a", "secret", ".dockerignore=secret", "up->..", "absolute->/etc/passwd", "alias->secret", "loop->loop")
	for text, want := range map[string]string{
		"ONBUILD RUN a":                                "line 2: ONBUILD is not supported",
		"SHELL bash -c":                                "line 2: write SHELL [",
		"FROM y AS a\nFROM z AS A":                     `line 3: there is a stage named "a" already`,
		"COPY missing /\nFROM y\nCOPY --from=0 a b":    `line 2: "missing" is not in the context`,
		"COPY --from=0 a b":                            "line 2: a stage cannot copy from itself",
		"COPY --from=1 a b\nFROM y\nCOPY --from=0 a b": "line 2: --from=1 names no earlier stage",
		"RUN a\n  && b":                                `line 3: "&&" is not an instruction`,
		"RUN --mount=type=cache true":                  "line 2: write RUN --mount=type=cache,target=",
		"RUN --mount=type=secret,id=a true":            "line 2: RUN --mount is supported only with type=cache",
		"RUN --mount=type=cache,target=/a,ro true":     `line 2: the option "ro" of RUN --mount`,
		"RUN --mount=type=cache,target=/a,uid=me true": "must be a number",
		"COPY --chown a b":                             "line 2: give --chown once",
		"COPY --chmod=u+x a b":                         "line 2: COPY --chmod=u+x is not supported",
		"COPY --chmod=4755 a b":                        "up to 0777",
		"ADD https://example.test/a /":                 "line 2: ADD of a URL",
		"COPY a":                                       "line 2: write COPY SOURCE",
		"RUN":                                          "line 2: RUN needs an argument",
		"RUN []":                                       "line 2: RUN needs an argument",
		"ENV A":                                        "line 2: ENV must have two arguments",
		`ENV A="open`:                                  "line 2: failed to process",
		"RUN <<EOF\ntrue":                              "line 2: unterminated heredoc; end it with",
		"ENV A=$HOME\nCOPY $A /":                       "line 3: \"$A\" is needed before the build starts, but the Dockerfile does not set HOME",
		"COPY <<EOF /a\n$PATH\nEOF":                    "write <<'EOF'",
		"COPY missing /":                               `line 2: "missing" is not in the context`,
		"COPY a/b /":                                   "is not in the context",
		"COPY secret /":                                ".dockerignore",
		"COPY alias /":                                 ".dockerignore",
		"COPY absolute /":                              "is not in the context",
		"COPY x/../../a /":                             "outside the context",
		"COPY up/* /":                                  "leads out of the context",
		"COPY loop /":                                  "loop of links",
		"COPY [a /":                                    "not a valid pattern",
		"!":                                            "no instructions",
		"!ARG A":                                       "has no FROM",
		"!RUN true":                                    "line 1: RUN comes before FROM",
		"!FROM $NONE":                                  "names no image",
		"!FROM --platform=linux/arm64 x":               "sandboxes run linux/amd64",
		"!# syntax=other/lang\nFROM x":                 `"other/lang", is not supported`,
	} {
		text, whole := strings.CutPrefix(text, "!")
		if !whole {
			text = "FROM x\n" + text
		}
		if _, err := Parse(strings.NewReader(text), Options{Context: dir}); err == nil || !strings.Contains(fault.Public(err).Message, want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
	if _, err := Parse(strings.NewReader("FROM x"), Options{Args: map[string]string{"TYPO": "1"}}); err == nil || !strings.Contains(err.Error(), "add ARG TYPO") {
		t.Errorf("an unused argument: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add("ARG A=b\nFROM $A\nADD --chmod=7 <<E * ${A#x} /\nx\nE\nENV a b")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := Parse(strings.NewReader(text), Options{}); fault.CodeOf(err) == fault.Internal {
			t.Error(err)
		}
	})
}
