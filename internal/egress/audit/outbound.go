package audit

import (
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
