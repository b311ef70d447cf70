package e2b

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestAStreamThatBreaksOffBetweenFramesGetsAnEnd(t *testing.T) {
	const frame, end = "\x00\x00\x00\x00\x02{}", "\x02\x00\x00\x00\x02{}"
	broken := "\x02\x00\x00\x00" + string(rune(len(brokenOutcome))) + brokenOutcome
	for name, c := range map[string]struct {
		sent  string
		then  error
		want  string
		fails bool
	}{
		"whole":          {frame + end, io.EOF, frame + end, false},
		"between frames": {frame, io.ErrUnexpectedEOF, frame + broken, false},
		"in a header":    {frame + frame[:3], io.ErrUnexpectedEOF, frame + broken, false},
		"in a frame":     {frame + frame[:6], io.ErrUnexpectedEOF, frame + frame[:6], true},
	} {
		body := io.MultiReader(iotest.OneByteReader(strings.NewReader(c.sent)), iotest.ErrReader(c.then))
		if got, err := io.ReadAll(finishStream(io.NopCloser(body))); string(got) != c.want || (err != nil) != c.fails {
			t.Errorf("%s: got %q and %v", name, got, err)
		}
	}
}
