package audit

import (
	"maps"
	"slices"
	"strings"
	"unicode"
)

// A gateway faces the guest, so what it reports or wrote to a log is not trusted.
// These bounds leave what a sound gateway says as it is.
const (
	// minLine is shorter than any line with a version, a time and a verdict. Only a few may
	// fall short of it, which bounds the memory that a log takes once decoded.
	minLine, shortLines = 48, 100
	// maxText is for rules and names, and maxSecrets for those of one request.
	maxText, maxSecrets = 2048, 128
)

// Printable cuts text to limit bytes, and replaces what a terminal would not show.
func Printable(text string, limit int) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '_'
		}
		return r
	}, text[:min(len(text), limit)])
}

// Bounded returns the decision with every field of a bounded size, and safe to print.
func (d Decision) Bounded() Decision {
	d = d.tamed()
	d.Verdict, d.Protocol = Verdict(tame(string(d.Verdict), 16)), Protocol(tame(string(d.Protocol), 16))
	d.Sandbox, d.Address, d.Omitted = tame(d.Sandbox, 64), tame(d.Address, 64), max(0, d.Omitted)
	d.Rule, d.HeaderSet = Printable(d.Rule, maxText), Printable(d.HeaderSet, maxText)
	d.Secrets = printable(d.Secrets, maxSecrets)
	if env := d.Env; env != nil {
		d.Env = map[string]string{}
		for _, secret := range d.Secrets {
			if name, ok := env[secret]; ok {
				d.Env[secret] = Printable(name, maxText)
			}
		}
	}
	return d
}

// Bounded returns the sum within the sizes that a snapshot allows for, and safe to print.
func (o Outbound) Bounded() Outbound {
	bounded := Outbound{Version: min(o.Version, outboundVersion), Count: max(0, o.Count), Gaps: max(0, o.Gaps), Open: printable(o.Open, maxHosts)}
	for _, host := range slices.Sorted(maps.Keys(o.Hosts))[:min(len(o.Hosts), maxHosts)] {
		if bounded.Hosts == nil {
			bounded.Hosts = map[string]int{}
		}
		bounded.Hosts[Printable(host, maxText)] = max(0, o.Hosts[host])
	}
	for _, d := range o.Latest[max(0, len(o.Latest)-MaxLatest):] {
		bounded.Latest = append(bounded.Latest, d.Bounded())
	}
	return bounded
}

func printable(texts []string, most int) (safe []string) {
	for _, text := range texts[:min(len(texts), most)] {
		safe = append(safe, Printable(text, maxText))
	}
	return safe
}
