package scrub

import (
	"bufio"
	"bytes"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

// guessing draws two secrets of one length, and the pieces of a reply that repeats guesses at the first.
// A guess is a part of it in some encoding, and never all of it.
func guessing(t *rapid.T) (secrets [2]string, pieces []string) {
	length := rapid.IntRange(12, 48).Draw(t, "length")
	for i, last := range []string{"1", "2"} {
		middle := rapid.StringOfN(rapid.RuneFrom([]rune(`abcXYZ019-_+/ %&\"}],`)), length-3, length-3, -1).Draw(t, "secret")
		secrets[i] = []string{"k", "Q"}[i] + middle + "~" + last
	}
	names := func(codecs map[string]codec) *rapid.Generator[string] {
		return rapid.SampledFrom(slices.Sorted(maps.Keys(codecs)))
	}
	for range rapid.IntRange(1, 6).Draw(t, "guesses") {
		guess := secrets[0][:rapid.IntRange(1, length-2).Draw(t, "right")]
		guess = escapes[names(escapes).Draw(t, "escape")].encode(alphabets[names(alphabets).Draw(t, "alphabet")].encode(guess))
		guess = guess[:rapid.IntRange(len(guess)/2, len(guess)).Draw(t, "cut")]
		if width := rapid.IntRange(0, 20).Draw(t, "width"); width > 0 {
			guess = wrap(guess, width, "\n")
		}
		around := rapid.SampledFrom([]string{"", "", " ", "\n", "\r\n", "\n\n", "data: ", `{"a":"`, `"}`, ",", strings.Repeat(".", 200)})
		pieces = append(pieces, around.Draw(t, "before")+guess+around.Draw(t, "after"), "!")
	}
	return secrets, pieces
}

func TestTwoSecretsOfOneLengthGiveTheSameBytesAndChunks(t *testing.T) {
	views := map[string]func(t *rapid.T, secret string, pieces []string) []string{
		"a known length": func(t *rapid.T, secret string, pieces []string) []string {
			return canned{"text/plain", int64(len(strings.Join(pieces, ""))), pieces}.relay(t, secret)
		},
		"gRPC": func(t *rapid.T, secret string, pieces []string) []string {
			head := grpcMessage(strings.Join(pieces, ""))[:5]
			return canned{"application/grpc", -1, append([]string{head}, pieces...)}.relay(t, secret)
		},
		"a reply that breaks off": func(_ *rapid.T, secret string, pieces []string) []string {
			src := io.MultiReader(&canned{pieces: pieces[:len(pieces)-1]}, iotest.ErrReader(io.ErrUnexpectedEOF))
			got, _ := io.ReadAll(New(secret).reader(src, always(more), func() {}))
			return []string{string(got)}
		},
		"WebSocket": func(_ *rapid.T, secret string, pieces []string) (got []string) {
			for frames := (frameReader{message: stream{scrubber: New(secret)}}); len(pieces) > 0; pieces = pieces[1:] {
				frames.src = bufio.NewReader(bytes.NewReader(slices.Clone(frames.frame(0, []byte(pieces[0])))))
				frame, _ := frames.next(nil)
				got = append(got, string(frame))
			}
			return got
		},
	}
	for _, kind := range []string{"text/plain", "text/event-stream", "application/json", "application/x-ndjson", "application/octet-stream"} {
		views[kind] = func(t *rapid.T, secret string, pieces []string) []string {
			return canned{kind, -1, pieces}.relay(t, secret)
		}
	}
	for name, view := range views {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			secrets, pieces := guessing(t)
			if first, second := view(t, secrets[0], pieces), view(t, secrets[1], pieces); !slices.Equal(first, second) {
				t.Fatalf("with %q the guest gets %q, and with %q it gets %q", secrets[0], first, secrets[1], second)
			}
		}))
	}
}

func TestWordsWithNoLineBreakFlowASecretsLengthBehind(t *testing.T) {
	in, sent, got := stream{scrubber: New(token)}, 0, 0
	for _, word := range strings.SplitAfter(strings.Repeat("a model writes on and on, ", 20), " ") {
		if sent, got = sent+len(word), got+len(in.push([]byte(word), more)); sent-got > len(token) {
			t.Fatalf("of %d bytes only %d went out", sent, got)
		}
	}
}
