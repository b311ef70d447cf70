//go:build unix

package auditlog

import "log/syslog"

// syslogSink connects at its first write, so the daemon may come up after the API.
type syslogSink struct {
	network, address string
	writer           *syslog.Writer
}

func newSyslog(network, address string) (sink, error) {
	return &syslogSink{network: network, address: address}, nil
}

func (s *syslogSink) write(lines [][]byte) (err error) {
	if s.writer == nil {
		if s.writer, err = syslog.Dial(s.network, s.address, syslog.LOG_INFO|syslog.LOG_AUTHPRIV, "yurt"); err != nil {
			return err
		}
	}
	for _, line := range lines {
		if _, err := s.writer.Write(line); err != nil {
			return err
		}
	}
	return nil
}
