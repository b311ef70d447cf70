package audit

import (
	"bytes"
	"fmt"
	"slices"
)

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
