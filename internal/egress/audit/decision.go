// Package audit records what a sandbox's gateway decided, as one line of JSON for each decision.
// A line never holds a secret's value, a header or a query string.
package audit

import (
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Version is the format of a line.
const Version = 1

// Verdict is what became of an attempt.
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
