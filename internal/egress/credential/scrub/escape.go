package scrub

import (
	"html"
	"strings"
	"unicode/utf16"
)

// maxEscape is the longest spelling of one character: a pair of JSON's \uXXXX.
const maxEscape = 12

// isEscape reports whether b can stand for something other than itself.
func isEscape(b byte) bool { return b == '%' || b == '+' || b == '\\' || b == '&' }

// reading is one thing that the next width bytes can mean.
type reading struct {
	text  string
	width int
}

// byteText is every byte as a string, so that the usual reading allocates nothing.
var byteText = func() (table [256]string) {
	for b := range table {
		table[b] = string([]byte{byte(b)})
	}
	return table
}()

// read appends every reading of the start of text. cut reports that more text could add one.
func read(readings []reading, text []byte) (_ []reading, cut bool) {
	if len(text) == 0 {
		return readings, true
	}
	readings = append(readings, reading{byteText[text[0]], 1})
	switch text[0] {
	case '+':
		return append(readings, reading{" ", 1}), false
	case '%':
		return readURL(readings, text)
	case '\\':
		return readJSON(readings, text)
	case '&':
		return readHTML(readings, text)
	}
	return readings, false
}

// readURL reads %2F, and also %252F, as in a URL that is a parameter of another.
func readURL(readings []reading, text []byte) (_ []reading, cut bool) {
	for _, width := range []int{3, 5} {
		b, ok, cut := hexNumber(text[width-2:], 2)
		if !ok {
			return readings, cut
		}
		readings = append(readings, reading{byteText[b], width})
		if b != '%' {
			break
		}
	}
	return readings, false
}

func readJSON(readings []reading, text []byte) (_ []reading, cut bool) {
	if len(text) < 2 {
		return readings, true
	}
	if i := strings.IndexByte(`"'\/nr`, text[1]); i >= 0 {
		return append(readings, reading{byteText["\"'\\/\n\r"[i]], 2}), false
	}
	r, ok, cut := codeUnit(text)
	width := 6
	if ok && utf16.IsSurrogate(r) {
		var low rune
		low, ok, cut = codeUnit(text[6:])
		r, width = utf16.DecodeRune(r, low), 12
	}
	if !ok {
		return readings, cut
	}
	return append(readings, reading{string(r), width}), false
}

// codeUnit reads \uXXXX.
func codeUnit(text []byte) (r rune, ok, cut bool) {
	if len(text) < 2 || text[0] != '\\' || text[1] != 'u' {
		return 0, false, len(text) == 0 || string(text) == `\`
	}
	return hexNumber(text[2:], 4)
}

func hexNumber(text []byte, digits int) (n rune, ok, cut bool) {
	for i := range digits {
		if i == len(text) {
			return 0, false, true
		}
		switch b := rune(text[i]); {
		case '0' <= b && b <= '9':
			n = n<<4 | (b - '0')
		case 'a' <= b|0x20 && b|0x20 <= 'f':
			n = n<<4 | ((b | 0x20) - 'a' + 10)
		default:
			return 0, false, false
		}
	}
	return n, true, false
}

// readHTML reads &amp;, &#38; and &#x26;, which are XML's too.
func readHTML(readings []reading, text []byte) (_ []reading, cut bool) {
	for i := 1; i < maxEscape; i++ {
		if i == len(text) {
			return readings, true
		}
		switch b := text[i]; {
		case b == ';':
			return append(readings, reading{html.UnescapeString(string(text[:i+1])), i + 1}), false
		case b != '#' && (b < '0' || b > '9') && (b|0x20 < 'a' || b|0x20 > 'z'):
			return readings, false
		}
	}
	return readings, false
}
