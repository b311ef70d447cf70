package dockerfile

import (
	"cmp"
	"io/fs"
	"regexp"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/yurt-sandbox/yurt/internal/recipe"
)

var remoteSource = regexp.MustCompile(`^([a-z]+://|git@)`)

// copy is COPY and ADD.
func (t *translator) copy() error {
	words := t.now.words
	if len(words) < 2 || len(t.now.Heredocs) > 0 && parser.MustParseHeredoc(words[len(words)-1]) != nil {
		return invalid("write %s SOURCE... DESTINATION", t.now.name)
	}
	step := &recipe.Copy{To: words[len(words)-1], Owner: t.now.flags["--chown"]}
	mode, err := t.mode()
	if err := cmp.Or(err, t.stage.check(step.To), t.stage.check(step.Owner)); err != nil {
		return err
	}
	if step.Mode = mode; t.now.flags["--from"] != "" {
		return t.copyFrom(step, words[:len(words)-1])
	}
	upload, heredocs := &Upload{}, t.now.Heredocs
	for _, word := range words[:len(words)-1] {
		var items []item
		if len(heredocs) > 0 && parser.MustParseHeredoc(word) != nil {
			items, err = t.inline(heredocs[0])
			heredocs = heredocs[1:]
		} else {
			items, err = t.sources(word)
		}
		if err != nil {
			return err
		}
		upload.items = append(upload.items, items...)
	}
	upload.context = t.context
	return t.addCopy(step, upload)
}

func (t *translator) addCopy(step *recipe.Copy, upload *Upload) error {
	name, flattened, err := upload.measure()
	if err != nil {
		return err
	}
	if flattened {
		t.notice("ADD does not keep the owners, or the setuid, setgid and sticky bits, in an archive; to keep them, COPY it and RUN tar")
	}
	step.Upload, step.Sources, t.Uploads[name] = name, []string{recipe.EveryItem}, upload
	t.add(recipe.Step{Copy: step})
	return nil
}

func (t *translator) copyFrom(step *recipe.Copy, sources []string) (err error) {
	if len(t.now.Heredocs) > 0 {
		return invalid("COPY --from takes no heredoc")
	}
	if step.Stage, err = t.source(t.now.flags["--from"]); err != nil {
		return err
	}
	for _, word := range sources {
		source, err := t.stage.expand(word)
		if err != nil {
			return err
		}
		step.Sources = append(step.Sources, source)
	}
	t.add(recipe.Step{Copy: step})
	return nil
}

func (t *translator) mode() (*fs.FileMode, error) {
	text, err := t.stage.expand(t.now.flags["--chmod"])
	if text == "" || err != nil {
		return nil, err
	}
	mode, err := strconv.ParseUint(text, 8, 9)
	if err != nil {
		return nil, unsupported("%s --chmod=%.40s is not supported; give an octal mode up to 0777, or RUN chmod", t.now.name, text)
	}
	return new(fs.FileMode(mode)), nil
}

func (t *translator) inline(heredoc parser.Heredoc) ([]item, error) {
	if strings.Contains(heredoc.Name, "/") || strings.Trim(heredoc.Name, ".") == "" {
		return nil, invalid("%.100q cannot name a heredoc's file; use a word such as EOF", heredoc.Name)
	}
	v := value{text: contentOf(heredoc)}
	if heredoc.Expand {
		var err error
		if v, err = t.stage.evaluate(v.text, true); err != nil {
			return nil, err
		}
	}
	if v.needs != "" {
		return nil, invalid("the heredoc uses $%s, which the Dockerfile does not set; set it with ARG or ENV, or write <<'%s' to keep the text as it is", v.needs, heredoc.Name)
	}
	return []item{{name: heredoc.Name, text: v.text}}, nil
}

func (t *translator) sources(word string) ([]item, error) {
	source, err := t.stage.expand(word)
	switch {
	case err != nil:
		return nil, err
	case remoteSource.MatchString(source):
		return nil, unsupported("%s of a URL or a Git repository is not supported; fetch it with RUN, under the build's egress policy", t.now.name)
	case t.context == nil:
		if t.context, err = openContext(t.options); err != nil {
			return nil, err
		}
	}
	items, err := t.context.find(source)
	if err == nil && len(items) == 0 {
		t.notice("%q matches no file", source)
	}
	for i := range items {
		items[i].unpack = t.now.name == "ADD"
	}
	return items, err
}
