package dockerfile

import (
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/yurt-sandbox/yurt/internal/recipe"
)

// runScript runs its argument as a file, so that the kernel reads the #! line.
const runScript = `f=$(mktemp) && printf %s "$1" >"$f" && chmod 700 "$f" && "$f"; status=$?; rm -f "$f"; exit $status`

func (t *translator) run() error {
	run := recipe.Run{User: t.stage.runAs}
	line, heredocs := t.now.words[0], t.now.Heredocs
	switch {
	case t.now.Attributes["json"]:
		run.Argv = t.now.words
	case len(heredocs) == 1 && parser.MustParseHeredoc(line) != nil:
		if script := contentOf(heredocs[0]); strings.HasPrefix(script, "#!") {
			run.Argv = append(recipe.Shell(runScript), "sh", script)
		} else if run.Shell = script; script == "" {
			return invalid("the script of RUN is empty")
		}
	default:
		run.Shell = t.line()
		for _, heredoc := range heredocs {
			run.Shell += "\n" + heredoc.Content + heredoc.Name
		}
	}
	if t.stage.shell != nil && run.Shell != "" {
		run.Shell, run.Argv = "", t.inShell(run.Shell)
	}
	for _, mount := range t.now.mounts {
		cache, err := t.cache(mount)
		if err != nil {
			return err
		}
		run.Caches = append(run.Caches, cache)
	}
	t.add(recipe.Step{Run: &run})
	return nil
}

func (t *translator) shell() error {
	if !t.now.Attributes["json"] {
		return invalid(`write SHELL ["PROGRAM", "ARGUMENT", ...]`)
	}
	t.stage.shell = t.now.words
	return nil
}

func (t *translator) inShell(line string) []string {
	if t.stage.shell == nil {
		return recipe.Shell(line)
	}
	return append(slices.Clone(t.stage.shell), line)
}

// line returns a command in shell form. Blanks may matter to a SHELL, which can be any program.
func (t *translator) line() string {
	if t.stage.shell != nil {
		return t.now.words[0]
	}
	return squeeze(t.now.words[0])
}

func contentOf(heredoc parser.Heredoc) string {
	if heredoc.Chomp {
		return parser.ChompHeredocContent(heredoc.Content)
	}
	return heredoc.Content
}

func (t *translator) cmd() error {
	t.stage.cmd, t.stage.ownCmd = t.command(), true
	return nil
}

func (t *translator) entrypoint() error {
	if t.stage.entrypoint = t.command(); !t.stage.ownCmd {
		t.stage.cmd = nil
	}
	return nil
}

// command is never nil, since an empty one removes the base's.
func (t *translator) command() []string {
	if t.now.Attributes["json"] {
		return append([]string{}, t.now.words...)
	}
	return t.inShell(t.line())
}

// shellToken matches blanks, or a piece of a command whose end is certain without a shell's parser.
var shellToken = regexp.MustCompile(strings.ReplaceAll(`^(?:[ \t]+|\\.|'[^']*'|\$\{[^}'"\\$~]*\}|\$[\w(?@*#!$]|\[[ \t]+|\[[\w,.-]*\]|[^ \t\\'"$\[~]+`+
	`|"(?:[^"\\$~]|\\.|\$[\w?@*#!$]|\$\{[^}'"\\$~]*\}|\$\([^()'"\\$~]*\))*")`, "~", "`"))

// squeeze leaves one space between a command's words, so that how its lines are broken and indented
// does not change its cache key. From the first piece that it cannot be sure of, it changes nothing.
func squeeze(line string) string {
	var out strings.Builder
	for {
		token := shellToken.FindString(line)
		if token == "" {
			return out.String() + line
		}
		if line = line[len(token):]; strings.TrimLeft(token, "[ \t") == "" {
			token = strings.TrimRight(token, " \t") + " "
		}
		out.WriteString(token)
	}
}
