package dockerfile

import (
	"io/fs"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/recipe"
)

// cache reads the value of a RUN --mount.
func (t *translator) cache(mount string) (c recipe.Cache, _ error) {
	options := strings.Split(mount, ",")
	if !strings.Contains(","+strings.ToLower(mount)+",", ",type=cache,") {
		return c, unsupported("RUN --mount is supported only with type=cache; COPY the files, and give the build credentials in place of secrets")
	}
	for _, option := range options {
		key, word, _ := strings.Cut(option, "=")
		var err error
		switch key = strings.ToLower(key); key {
		case "type", "sharing": // one step runs at a time
		case "target", "dst", "destination":
			c.Target, err = word, t.stage.check(word)
		case "id":
			c.ID, err = t.stage.expand(word)
		case "uid":
			c.UID, err = t.number(key, word, 10)
		case "gid":
			c.GID, err = t.number(key, word, 10)
		case "mode":
			var mode int
			mode, err = t.number(key, word, 8)
			c.Mode = fs.FileMode(mode)
		default:
			err = unsupported("the option %.40q of RUN --mount is not supported; remove it", key)
		}
		if err != nil {
			return c, err
		}
	}
	if c.Target == "" {
		return c, invalid("write RUN --mount=type=cache,target=DIRECTORY")
	}
	return c, nil
}

func (t *translator) number(key, word string, base int) (int, error) {
	text, err := t.stage.expand(word)
	if err != nil {
		return 0, err
	}
	number, err := strconv.ParseUint(text, base, 31)
	if err != nil {
		return 0, invalid("the %s of RUN --mount is %.40q, and must be a number", key, text)
	}
	return int(number), nil
}
