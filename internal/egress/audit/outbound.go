package audit

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// outboundVersion is the format of an Outbound. Version 0 had no hosts, and stopped counting when the log was full.
	outboundVersion = 1
	// MaxLatest and maxHosts bound an Outbound, which goes into every snapshot.
	MaxLatest, maxHosts = 100, 1024
)

// Outbound sums up the requests that a sandbox sent. A connection that the gateway does not read counts as one.
type Outbound struct {
	Version int `json:"version,omitempty"`
	Count   int `json:"count"`
	// Hosts counts them by host and port. Those to hosts beyond the first maxHosts are only in Count.
	Hosts map[string]int `json:"hosts,omitempty"`
	// Latest holds the last of them, oldest first. It may have fewer than Count.
	Latest []Decision `json:"latest,omitempty"`
	// Open names the hosts to which connections were open. What those carry later adds nothing to Count.
	Open []string `json:"open,omitempty"`
	// Gaps counts the periods whose requests are unknown, such as a lost node's last seconds.
	Gaps int `json:"gaps,omitempty"`
}

func (o Outbound) clone() Outbound {
	o.Hosts, o.Latest = maps.Clone(o.Hosts), slices.Clone(o.Latest)
	return o
}

// add counts a line of the log, if it is of something that was sent.
func (o *Outbound) add(d Decision) {
	if !d.Sent() {
		return
	}
	count, host := max(1, d.Omitted), Decision{Host: d.Host, Port: d.Port}.Destination()
	o.Count += count
	if host != "" && (o.Hosts[host] > 0 || len(o.Hosts) < maxHosts) {
		if o.Hosts == nil {
			o.Hosts = map[string]int{}
		}
		o.Hosts[host] += count
	}
	if d.Omitted == 0 {
		o.Latest = append(o.Latest[max(0, len(o.Latest)-MaxLatest+1):], d)
	}
}

// Since returns the part of o that was sent after moment, when the sandbox had sent before.
// Its Open is that of before.
func (o Outbound) Since(before Outbound, moment time.Time) Outbound {
	since := Outbound{Version: outboundVersion, Count: max(0, o.Count-before.Count), Hosts: map[string]int{}, Open: before.Open}
	if o.Gaps > before.Gaps || o.Count < before.Count || min(o.Version, before.Version) < outboundVersion {
		since.Gaps = 1
	}
	for host, count := range o.Hosts {
		if count > before.Hosts[host] {
			since.Hosts[host] = count - before.Hosts[host]
		}
	}
	since.Latest = slices.DeleteFunc(slices.Clone(o.Latest), func(d Decision) bool { return d.Time.Before(moment) })
	since.Count = max(since.Count, len(since.Latest))
	return since
}

// Incomplete reports whether Count may be too low. The zero Outbound is incomplete: nothing did the counting.
func (o Outbound) Incomplete() bool { return o.Gaps > 0 || o.Version < outboundVersion }

// Fork returns what a new sandbox begins with, which starts from a snapshot with o: it has sent nothing.
func (o Outbound) Fork() Outbound { return Outbound{Version: o.Version} }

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

// A decision for which the log has no room adds one to a counter: a line whose number is overwritten
// in place. So the counts need no more room as they grow, and are on file if the process is killed.
const (
	// Refusals and DNS queries have their own share of counters, so that they cannot crowd out what was sent.
	maxSentCounters, maxOtherCounters = 1024, 64
	// counterRoom is how far beyond its limit the log may grow to name the hosts to which something was sent.
	counterRoom = 1 << 20
	// counterWidth has room for any int64.
	counterWidth = 19
)

// counterKey says which decisions a counter is for. Without a host, it is for those that no other names.
type counterKey struct {
	verdict  Verdict
	protocol Protocol
	host     string
	port     int
}

type counter struct {
	line Decision
	// offset is where the number is in the file, or 0 if the line is not written yet.
	offset int64
}

// count notes a decision that has no line of its own.
func (w *Writer) count(d Decision) error {
	key := counterKey{d.Verdict, d.Protocol, d.Host, d.Port}
	named, most, room := &w.otherCounters, maxOtherCounters, w.limit
	if d.Sent() {
		named, most, room = &w.sentCounters, maxSentCounters, w.limit+counterRoom
	}
	if w.counters[key] == nil {
		if *named < most && w.size < room {
			*named++
		} else {
			key.host, key.port = "", 0
		}
	}
	c := w.counters[key]
	if c == nil {
		c = &counter{line: Decision{
			Version: Version, Time: d.Time, Sandbox: d.Sandbox, Rule: RuleFull,
			Verdict: key.verdict, Protocol: key.protocol, Host: key.host, Port: key.port,
		}}
		w.counters[key] = c
	}
	c.line.Omitted++
	w.unsaved[c] = true
	return w.saveCounters()
}

// saveCounters writes the counters that have changed. Those that a full disk refuses are tried again by the next call.
func (w *Writer) saveCounters() error {
	for c := range w.unsaved {
		number := fmt.Appendf(nil, "%-*d", counterWidth, c.line.Omitted)
		if c.offset > 0 {
			if _, err := w.file.WriteAt(number, c.offset); err != nil {
				return err
			}
		} else {
			line := c.line
			line.Omitted = 0
			head := append(bytes.TrimSuffix(encode(line), []byte("}\n")), `,"omitted":`...)
			offset := w.size + int64(len(head))
			if err := w.append(slices.Concat(head, number, []byte("}\n"))); err != nil {
				return err
			}
			c.offset = offset
		}
		delete(w.unsaved, c)
	}
	return nil
}
