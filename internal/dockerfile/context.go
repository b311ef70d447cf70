package dockerfile

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

const (
	wildcards   = `*?[`
	maxSymlinks = 40
)

// buildContext is a directory less what .dockerignore names. Its paths have slashes, and its root is ".".
type buildContext struct {
	dir    string
	ignore *patternmatcher.PatternMatcher
}

func openContext(options Options) (*buildContext, error) {
	if options.Context == "" {
		return nil, invalid("there is no context to copy from; name its directory")
	}
	name := options.Path + ".dockerignore"
	if _, err := os.Stat(name); options.Path == "" || errors.Is(err, fs.ErrNotExist) {
		name = filepath.Join(options.Context, ".dockerignore")
	}
	var text []byte
	file, err := os.Open(name)
	if err == nil {
		defer file.Close()
		text, err = readText(file, name)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	c := &buildContext{dir: options.Context}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(text))
	if err == nil {
		c.ignore, err = patternmatcher.New(patterns)
	}
	if err != nil {
		return nil, invalid("%s is not valid: %v", name, err)
	}
	return c, nil
}

// open gives a view that nothing leads out of, even if the files change meanwhile.
func (c *buildContext) open(use func(view) error) error {
	root, err := os.OpenRoot(c.dir)
	if err != nil {
		return invalid("cannot open the context: %v", err)
	}
	defer root.Close()
	return use(view{root, c.ignore})
}

// view is an open context. Only List and resolve apply .dockerignore.
type view struct {
	*os.Root
	ignore *patternmatcher.PatternMatcher
}

// find returns what one source of a COPY names.
func (c *buildContext) find(source string) (items []item, err error) {
	pattern := path.Clean(strings.TrimLeft(source, "/"))
	if pattern == ".." || strings.HasPrefix(pattern, "../") {
		return nil, invalid("%.100q is outside the context; move it in, or build from a directory above", source)
	}
	err = c.open(func(v view) error {
		names, err := v.glob(pattern)
		if err != nil {
			return err
		}
		for _, name := range names {
			target, err := v.resolve(name)
			if errors.Is(err, fs.ErrNotExist) {
				return invalid("%.100q is not in the context, or is a link to what is not; check the path, and .dockerignore", name)
			} else if err != nil {
				return err
			}
			items = append(items, item{name: path.Base(name), path: target})
		}
		return nil
	})
	return items, err
}

func (v view) glob(pattern string) ([]string, error) {
	if !strings.ContainsAny(pattern, wildcards) {
		return []string{pattern}, nil
	}
	if _, err := path.Match(pattern, ""); err != nil {
		return nil, invalid("%.100q is not a valid pattern; write [[] for a [ in a name", pattern)
	}
	parents, err := v.glob(path.Dir(pattern))
	if err != nil {
		return nil, err
	}
	var matches []string
	for _, parent := range parents {
		dir, err := v.resolve(parent)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if info, err := v.Stat(dir); err != nil || !info.IsDir() {
			continue
		}
		entries, err := v.List(dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if matched, _ := path.Match(path.Base(pattern), entry.Name()); matched {
				matches = append(matches, path.Join(parent, entry.Name()))
			}
		}
	}
	return matches, nil
}

// resolve follows links as Docker does, with the context for a root. What is ignored does not exist.
func (v view) resolve(name string) (resolved string, err error) {
	resolved = "."
	for rest, links := name, 0; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(resolved, part)
		if next == ".." {
			return "", invalid("%.100q leads out of the context through a link; put the files themselves there", name)
		}
		info, err := v.Lstat(next)
		if errors.Is(err, syscall.ENOTDIR) {
			return "", fs.ErrNotExist
		} else if err != nil {
			return "", err
		}
		if seen, err := v.visible(next, info.IsDir()); err != nil {
			return "", err
		} else if !seen {
			return "", fs.ErrNotExist
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			resolved = next
			continue
		}
		target, err := v.Readlink(next)
		if err != nil {
			return "", err
		}
		if links++; links > maxSymlinks {
			return "", invalid("%.100q leads through a loop of links", name)
		}
		if rest = filepath.ToSlash(target) + "/" + rest; path.IsAbs(rest) {
			resolved = "."
		}
	}
	return resolved, nil
}

// List returns what is not ignored in a directory, by name.
func (v view) List(dir string) (visible []fs.DirEntry, err error) {
	file, err := v.Open(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	entries, err := file.ReadDir(0)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if seen, err := v.visible(path.Join(dir, entry.Name()), entry.IsDir()); err != nil {
			return nil, err
		} else if seen {
			visible = append(visible, entry)
		}
	}
	slices.SortFunc(visible, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return visible, nil
}

// visible is also true of an ignored directory that holds an exception.
func (v view) visible(name string, isDir bool) (bool, error) {
	if name == "." {
		return true, nil
	}
	ignored, err := v.ignore.MatchesOrParentMatches(name)
	if err != nil {
		return false, invalid(".dockerignore has a pattern that is not valid: %v", err)
	}
	if !ignored || !isDir || !v.mayHoldException(name) {
		return !ignored, nil
	}
	entries, err := v.List(name)
	return len(entries) > 0, err
}

// mayHoldException spares a walk through the likes of node_modules.
func (v view) mayHoldException(dir string) bool {
	return slices.ContainsFunc(v.ignore.Patterns(), func(p *patternmatcher.Pattern) bool {
		pattern := filepath.ToSlash(p.String())
		if wild := strings.IndexAny(pattern, wildcards+`\`); wild >= 0 && strings.HasPrefix(dir, pattern[:wild]) {
			return p.Exclusion()
		}
		return p.Exclusion() && strings.HasPrefix(pattern, dir+"/")
	})
}
