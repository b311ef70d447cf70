package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"math/rand/v2"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"pgregory.net/rapid"
)

const secret = `s3cr/et+v?l>ue "é🔑" %41&\~`

// codec is a way in which a server may write a text, and a guest read it back.
type codec struct {
	encode func(string) string
	decode func(string) string
}

func base64Codec(alphabet *base64.Encoding) codec {
	return codec{
		func(s string) string { return alphabet.EncodeToString([]byte(s)) },
		func(s string) string { b, _ := alphabet.DecodeString(s); return string(b) },
	}
}

func eachOf[T any](items []T, format string) (s string) {
	for _, item := range items {
		s += fmt.Sprintf(format, item)
	}
	return s
}

func unJSON(s string) (text string) { _ = json.Unmarshal([]byte(s), &text); return text }
func unURL(s string) string         { text, _ := url.QueryUnescape(s); return text }
func same(s string) string          { return s }

var (
	alphabets = map[string]codec{
		"plain":     {same, same},
		"base64":    base64Codec(base64.StdEncoding),
		"base64url": base64Codec(base64.RawURLEncoding),
		"hex":       {func(s string) string { return hex.EncodeToString([]byte(s)) }, func(s string) string { b, _ := hex.DecodeString(s); return string(b) }},
		"mime": {func(s string) string {
			return string(bytes.Join(slices.Collect(slices.Chunk(base64.StdEncoding.AppendEncode(nil, []byte(s)), 16)), []byte("\r\n")))
		}, base64Codec(base64.StdEncoding).decode},
	}
	escapes = map[string]codec{
		"none":      {same, same},
		"query":     {url.QueryEscape, unURL},
		"query x2":  {func(s string) string { return url.QueryEscape(url.PathEscape(s)) }, func(s string) string { s, _ = url.PathUnescape(unURL(s)); return s }},
		"every %xx": {func(s string) string { return eachOf([]byte(s), "%%%02x") }, unURL},
		"json":      {func(s string) string { b, _ := json.Marshal(s); return strings.ReplaceAll(string(b), "/", `\/`) }, unJSON},
		`every \u`:  {func(s string) string { return `"` + eachOf(utf16.Encode([]rune(s)), `\u%04X`) + `"` }, unJSON},
		"html":      {html.EscapeString, html.UnescapeString},
	}
)

// inPieces scrubs text as a stream that is cut where size says.
func inPieces(s *Scrubber, text string, size func() int) string {
	var out []byte
	in := stream{scrubber: s}
	for len(text) > 0 {
		n := min(size(), len(text))
		out, text = append(out, in.push([]byte(text[:n]), more)...), text[n:]
	}
	return string(append(out, in.push(nil, end)...))
}

func checkHidden(t interface{ Fatalf(string, ...any) }, value, before, after string, size func() int) {
	s := New(value)
	for alphabetName, alphabet := range alphabets {
		for escapeName, escape := range escapes {
			sent := escape.encode(alphabet.encode(before + value + after))
			if !strings.Contains(alphabet.decode(escape.decode(sent)), value) {
				t.Fatalf("%s in %s: the control cannot read %q", alphabetName, escapeName, sent)
			}
			got := inPieces(s, sent, size)
			if strings.Contains(alphabet.decode(escape.decode(got)), value) || got == sent || len(got) != len(sent) {
				t.Fatalf("%s in %s: %q became %q", alphabetName, escapeName, sent, got)
			}
		}
	}
}

func TestNoEncodingOrCutRevealsAValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringMatching(`[b-z]{2}[ -~é🔑]{6,40}`).Draw(t, "value")
		around := rapid.StringMatching(`[ -~]{0,20}`)
		cuts := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "cuts"), 0))
		checkHidden(t, value, around.Draw(t, "before"), around.Draw(t, "after"), func() int { return 1 + cuts.IntN(40) })
	})
}

func TestByteByByte(t *testing.T) {
	for _, before := range []string{"", "a", "ab"} {
		checkHidden(t, secret, before, "!", func() int { return 1 })
	}
}

func TestOtherTextIsUntouched(t *testing.T) {
	s := New(secret)
	rapid.Check(t, func(t *rapid.T) {
		nearMiss := rapid.Map(rapid.IntRange(0, len(secret)-2), func(n int) string { return secret[:n] + "\x00" })
		text := strings.Join(rapid.SliceOf(rapid.OneOf(rapid.String(), nearMiss)).Draw(t, "parts"), "")
		if got := inPieces(s, text, func() int { return rapid.IntRange(1, 30).Draw(t, "size") }); got != text {
			t.Fatalf("%q became %q", text, got)
		}
	})
}

func TestMasks(t *testing.T) {
	for _, c := range []struct{ values, text, want string }{
		{"hunter2", "a hunter2 b hunter2", "a ******* b *******"},
		{"abab", "ababab", "******"},
		{"abcdef defghi", "abcdefghi!", "*********!"},
		{"ab/cd", "x=ab%2Fcd&y=ab%2fcd", "x=*******&y=*******"},
		{"hunter2", "aHVudGVyMg==", "AAAAAAAAAg=="},
		{"hunter2", "hunter", "hunter"},
		{"", "anything %41", "anything %41"},
	} {
		if got := New(strings.Split(c.values, " ")...).String(c.text); got != c.want {
			t.Errorf("%q in %q: got %q, want %q", c.values, c.text, got, c.want)
		}
	}
}

func TestALineIsHeldBackOnlyIfItEndsInBase64(t *testing.T) {
	for last := byte(' '); last <= '~'; last++ {
		for _, lineEnd := range []string{"\n", "\r\n", "\n\n"} {
			line := "data: " + string(last) + lineEnd
			want := line
			if lineEnd != "\n\n" && regexp.MustCompile(`[\w+/-]`).Match([]byte{last}) {
				want = "data: "
			}
			if got := string((&stream{scrubber: New(secret)}).push([]byte(line), more)); got != want {
				t.Fatalf("of %q, %q went out", line, got)
			}
		}
	}
}

func TestABrokenStreamDropsWhatIsHeld(t *testing.T) {
	src := io.MultiReader(strings.NewReader("key:\x00"+secret[:10]), iotest.ErrReader(io.ErrUnexpectedEOF))
	if got, err := io.ReadAll(New(secret).reader(src, always(more), func() {})); string(got) != "key:\x00" || err == nil {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestAmbiguousEscapesStayCheap(t *testing.T) {
	// Followed naively, each backslash would double the work, and this would never end.
	text := strings.Repeat(`\`, 300)
	if got := New(strings.Repeat(`\`, 60) + "x").String(text); got != text {
		t.Fatalf("got %q", got)
	}
}

func FuzzStream(f *testing.F) {
	f.Add("hunter2", "a hunter2 aHVudGVyMg== hunt%65r2 \\u0068unter2 &#104;unter2", uint8(3))
	f.Add(secret, url.QueryEscape(secret)+`\ud83d\`, uint8(0))
	f.Fuzz(func(t *testing.T, value, text string, size uint8) {
		if value == "" || len(value) > 64 || len(text) > 1024 || strings.ContainsAny(value, "*A0\r\n") {
			t.Skip("a mask could spell the value, or Vault would refuse it")
		}
		s, text := New(value), text+value+text
		whole, streamed := s.String(text), inPieces(s, text, func() int { return int(size) + 1 })
		if len(streamed) != len(text) || strings.Contains(streamed, value) || strings.Contains(whole, value) {
			t.Fatalf("%q became %q, and in pieces %q", text, whole, streamed)
		}
		if streamed != whole {
			t.Fatalf("cuts changed the result from %q to %q", whole, streamed)
		}
	})
}

func BenchmarkStream(b *testing.B) {
	noise := make([]byte, 24<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for name, text := range map[string][]byte{
		"binary": noise,
		"base64": base64.StdEncoding.AppendEncode(nil, noise),
		"json":   bytes.Repeat([]byte(`{"id":12,"url":"https://example.com/a?b=c&d=%20","text":"a \"quoted\" line\n"},`), 400),
	} {
		b.Run(name, func(b *testing.B) {
			in := stream{scrubber: New("tok_4f9a1c0b7e2d48a6b3c5d7e9f1a2b3c4d5e6")}
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				in.push(text, more)
			}
		})
	}
}
