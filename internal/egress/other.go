package egress

import (
	"bytes"
	"net"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
)

// sniffPatience is how long an unfinished first line is held back, while its sender may be waiting for an answer.
const sniffPatience = 200 * time.Millisecond

// serverSpeaksFirst waits for either side, and reports whether that was the server, as in SMTP or MySQL.
func (s *session) serverSpeaksFirst() (first bool) {
	if isWebPort(s.target.Port) {
		return false
	}
	s.whileAllowed(audit.TCP, s.connectionCheck(), func() {
		guestSpoke, stopGuest := s.guest.watch()
		serverSpoke, stopServer := s.server.watch()
		select {
		case <-guestSpoke:
		case <-serverSpoke:
			first = !isHTTP2Greeting(s.server.pending)
		}
		stopGuest()
		stopServer()
	})
	return first && len(s.guest.pending) == 0
}

func (s *session) sniffWhileAllowed() (found opening, err error) {
	patience := sniffPatience
	if isWebPort(s.target.Port) {
		patience = 0
	}
	err = net.ErrClosed
	s.whileAllowed(audit.TCP, s.connectionCheck(), func() { found, err = sniff(s.guest, patience) })
	return found, err
}

// isWebPort reports whether servers on the port are commonly shared by sites, which they tell apart by SNI or Host.
func isWebPort(port uint16) bool { return port == 80 || port == 443 }

// serveOther passes a protocol that is neither TLS nor HTTP. If found is undecided,
// as when the server spoke first, the guest's bytes are looked at as they come.
func (s *session) serveOther(found opening) {
	target := s.target
	s.carry(audit.TCP, func(m *policy.Matcher) *refusal {
		switch verdict := m.Connection(target); {
		case !verdict.Allowed:
			return denied(verdict)
		case verdict.Limited:
			return uncheckable("the host has method or path rules, and this is not HTTP")
		case isWebPort(target.Port) && found != opensSSH && (m.Inspect() || !m.AnyName(target)):
			return uncheckable("ports 80 and 443 carry only HTTP, TLS and SSH")
		}
		return nil
	}, func() {
		if isWebPort(target.Port) && found == opensSSH && !s.serverAnswersSSH() {
			s.refuse(audit.TCP, uncheckable("the client began with SSH, and the server did not"))
			s.cut()
			return
		}
		var both sync.WaitGroup
		both.Go(func() { relay(s.guest, s.server) })
		defer both.Wait()
		if found == undecided && !passUndecided(s.server, s.guest) {
			s.refuse(audit.TCP, uncheckable("what began as another protocol turned into TLS or HTTP"))
			s.cut()
			return
		}
		relay(s.server, s.guest)
	})
}

// serverAnswersSSH sends the guest's greeting alone. A web server might skip that line and serve what follows it.
func (s *session) serverAnswersSSH() bool {
	const greeting = "SSH-"
	s.setDeadline(time.Now().Add(handshakeTimeout))
	defer s.setDeadline(time.Time{})
	return s.guest.forward(s.server, bytes.IndexByte(s.guest.pending, '\n')+1) == nil &&
		s.server.fill(len(greeting)) == nil && bytes.HasPrefix(s.server.pending, []byte(greeting))
}
