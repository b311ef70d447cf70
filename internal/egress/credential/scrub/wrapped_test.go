package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func wrap(text string, width int, lineEnd string) string {
	return string(bytes.Join(slices.Collect(slices.Chunk([]byte(text), width)), []byte(lineEnd))) + lineEnd
}

func TestNoPartOfAWrappedValuePassesAtAnyWidth(t *testing.T) {
	s := New(secret)
	for name, encode := range map[string]func([]byte) string{"base64": base64.StdEncoding.EncodeToString, "hex": hex.EncodeToString} {
		for offset := range 3 {
			encoded := encode([]byte(strings.Repeat(".", offset) + secret + "..."))
			want := s.String(encoded)
			if want == encoded {
				t.Fatalf("%q is not masked even on one line", encoded)
			}
			for width := 1; width <= 80; width++ {
				for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
					sent := "key: " + wrap(encoded, width, lineEnd)
					for _, pieces := range [][]string{strings.SplitAfter(sent, lineEnd), strings.Split(sent, "")} {
						got := strings.Join(canned{"text/plain", -1, pieces}.relay(t, secret), "")
						// The line breaks inside a value are masked with it.
						if visible := strings.NewReplacer("A", "", "0", "", "\r", "", "\n", "").Replace; visible(got) != visible("key: "+want) {
							t.Fatalf("%s, %d wide, in %d pieces: %q became %q", name, width, len(pieces), sent, got)
						}
					}
				}
			}
		}
	}
}

func TestCutsDoNotChangeWhatIsMasked(t *testing.T) {
	s := New(secret)
	rapid.Check(t, func(t *rapid.T) {
		around := rapid.StringMatching(`[a-c:%&;\\ \r\n]{0,6}`)
		var sent string
		for _, b := range alphabets["base64"].encode(around.Draw(t, "prefix") + secret) {
			spelling := rapid.SampledFrom([]string{"%c", "%c", "%c", "%%%02x", "%%25%02X", `\u%04x`, "&#%d;"}).Draw(t, "spelling")
			lineEnd := rapid.SampledFrom([]string{"", "", "\n", "\r\n", "\r", `\n`, "%0D\n", "\r&#10;"}).Draw(t, "line end")
			sent += eachOf([]rune{b}, spelling) + lineEnd
		}
		sent = around.Draw(t, "before") + sent + around.Draw(t, "after")
		var pieces []string
		for rest := sent; rest != ""; {
			n := rapid.IntRange(1, min(len(rest), 20)).Draw(t, "size")
			pieces, rest = append(pieces, rest[:n]), rest[n:]
		}
		kind := rapid.SampledFrom([]string{"text/plain", "text/event-stream", "application/json"}).Draw(t, "kind")
		if got, want := strings.Join(canned{kind, -1, pieces}.relay(t, secret), ""), s.String(sent); got != want || got == sent {
			t.Fatalf("%q became %q, want %q", pieces, got, want)
		}
	})
}

func TestAnEventGoesOutWithItsLastByteWhereverItIsCut(t *testing.T) {
	var events []string
	for _, event := range []string{
		"data: [DONE]\n\n", "data: [DONE]\n", ": ping\n\n", ":\n", "data: word\n\n", "data: one\ndata: two\n\n",
		"event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n", "data: " + strings.Repeat("QUJD", 50) + "\n\n",
		`{"response":"word","done":false}` + "\n", "50%\n", "return x;\n",
	} {
		events = append(events, event, strings.ReplaceAll(event, "\n", "\r\n"), strings.ReplaceAll(event, "\n", "\r"))
	}
	for _, event := range events {
		for cut := range len(event) {
			in := stream{scrubber: New(token)}
			for range 2 {
				got := string(in.push([]byte(event[:cut]), more))
				if got += string(in.push([]byte(event[cut:]), more)); got != event {
					t.Fatalf("of %q, cut at %d, only %q went out", event, cut, got)
				}
			}
		}
	}
}

func TestALineThatMayBeWrappedWaitsOnlyForWhatEndsIt(t *testing.T) {
	in := stream{scrubber: New(token)}
	for _, step := range [][2]string{
		{": ping\n", ": "}, {": ping\n", "ping\n: "}, {"\n", "ping\n\n"},
		{"event: message_stop\n", "event: "}, {"data: {}\n", "message_stop\ndata: {}\n"},
	} {
		if got := string(in.push([]byte(step[0]), more)); got != step[1] {
			t.Fatalf("after %q, %q went out, want %q", step[0], got, step[1])
		}
	}
}
