// Package audit records what a sandbox's gateway decided, as one line of JSON for each decision.
// A line never holds a secret's value, a header or a query string.
package audit

import (
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Version is the format of a line.
const Version = 1

type Verdict string

// The verdicts. Failed means that the policy allowed the attempt and the gateway could not carry it out.
const (
	Allow  Verdict = "allow"
	Deny   Verdict = "deny"
	Failed Verdict = "error"
)

// Protocol is how much of an attempt the gateway could read.
type Protocol string

// The protocols. TLS is passed through unread; HTTPS is TLS that the gateway ended.
const (
	DNS   Protocol = "dns"
	TCP   Protocol = "tcp"
	TLS   Protocol = "tls"
	HTTP  Protocol = "http"
	HTTPS Protocol = "https"
)

// Decision is the gateway's answer to one DNS query, connection or HTTP request.
type Decision struct {
	Version  int       `json:"v"`
	Time     time.Time `json:"time"`
	Sandbox  string    `json:"sandbox"`
	Verdict  Verdict   `json:"verdict"`
	Protocol Protocol  `json:"protocol,omitempty"`
	// Host is the name or address that the guest asked for, and Address the one that it resolved to.
	Host    string `json:"host,omitempty"`
	Port    int    `json:"port,omitempty"`
	Address string `json:"address,omitempty"`
	Method  string `json:"method,omitempty"`
	// Path ends in "*" if it was cut short.
	Path string `json:"path,omitempty"`
	// Rule is the policy's rule as it was written, or a built-in one such as "yurt:default".
	Rule   string `json:"rule"`
	Reason string `json:"reason,omitempty"`
	// Secrets names what was injected. Of those, Env gives the placeholder's variable
	// for each that has one, and HeaderSet is the one that came from a header rule.
	Secrets   []string          `json:"secrets,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	HeaderSet string            `json:"header_set,omitempty"`
	// Omitted makes the line a counter: from Time on, so many decisions like it got no line of their own.
	Omitted int `json:"omitted,omitempty"`
}

// Sent reports whether something left for a server. The gateway answers DNS queries itself.
func (d Decision) Sent() bool { return d.Verdict == Allow && d.Protocol != DNS }

// Incomplete reports whether a log says that it lacks decisions.
func Incomplete(log []Decision) bool {
	return slices.ContainsFunc(log, func(d Decision) bool { return d.Rule == RuleFull || d.Rule == RuleGap })
}

// Destination is the host, with the port and path if there are any.
func (d Decision) Destination() string {
	if d.Port == 0 {
		return d.Host
	}
	return net.JoinHostPort(d.Host, strconv.Itoa(d.Port)) + d.Path
}

// maxPath is how much of a path a line holds.
const maxPath = 512

// PathIsCut tells a path that was cut short from one that really ends in "*".
func (d Decision) PathIsCut() bool { return len(d.Path) > maxPath }

// tamed bounds the fields that a guest chooses, and makes them safe to print on a terminal.
func (d Decision) tamed() Decision {
	path, _, _ := strings.Cut(d.Path, "?")
	d.Host, d.Method, d.Path, d.Reason = tame(d.Host, 255), tame(d.Method, 32), tame(path, maxPath), tame(d.Reason, 512)
	return d
}

func tame(text string, limit int) string {
	text = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '_'
		}
		return r
	}, text)
	if len(text) > limit {
		return text[:limit] + "*"
	}
	return text
}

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

func printable(texts []string, most int) (safe []string) {
	for _, text := range texts[:min(len(texts), most)] {
		safe = append(safe, Printable(text, maxText))
	}
	return safe
}
