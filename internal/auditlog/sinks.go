package auditlog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// A sink takes lines that end in a newline. After an error it gets them all again. One goroutine uses it.
type sink interface {
	write(lines [][]byte) error
}

// openSink also returns a name that is fit for a log. A location may hold a password, so no error repeats it.
func openSink(location, authorization string) (_ sink, name string, _ error) {
	switch {
	case location == "stdout":
		return &stream{to: os.Stdout}, location, nil
	case location == "syslog":
		s, err := newSyslog("", "")
		return s, location, err
	case filepath.IsAbs(location):
		f := &file{path: location}
		if err := f.write(nil); err != nil {
			return nil, "", fmt.Errorf("open the audit log: %w", err)
		}
		return f, location, nil
	}
	u, err := url.Parse(location)
	switch {
	case err != nil || u.Hostname() == "":
	case u.Scheme == "http" || u.Scheme == "https":
		return webhook{location, authorization}, u.Scheme + "://" + u.Host, nil
	case (u.Scheme == "syslog+tcp" || u.Scheme == "syslog+udp") && u.Port() != "" && location == u.Scheme+"://"+u.Host:
		s, err := newSyslog(strings.TrimPrefix(u.Scheme, "syslog+"), u.Host)
		return s, location, err
	}
	return nil, "", errors.New("an audit sink is stdout, an absolute path, syslog, syslog+tcp://HOST:PORT, syslog+udp://HOST:PORT, or an http:// or https:// URL")
}

// stream starts a new line after a write that broke off, so that only the broken line is spoilt.
type stream struct {
	to   io.Writer
	torn bool
}

func (s *stream) write(lines [][]byte) error {
	text := bytes.Join(lines, nil)
	if s.torn {
		text = append([]byte("\n"), text...)
	}
	n, err := s.to.Write(text)
	s.torn = err != nil && (n > 0 || s.torn)
	return err
}

// file is opened for each write, so it can be rotated by renaming it.
type file struct {
	stream
	path string
}

func (f *file) write(lines [][]byte) error {
	opened, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	f.to = opened
	return errors.Join(f.stream.write(lines), opened.Close())
}

type webhook struct{ url, authorization string }

var webhookClient = &http.Client{
	Timeout: 10 * time.Second,
	// After a redirect the request would be a GET, whose success says nothing of the entries.
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

func (w webhook) write(lines [][]byte) error {
	request, err := http.NewRequest(http.MethodPost, w.url, bytes.NewReader(bytes.Join(lines, nil)))
	if err != nil {
		return errors.Unwrap(err)
	}
	request.Header.Set("Content-Type", "application/x-ndjson")
	if w.authorization != "" {
		request.Header.Set("Authorization", w.authorization)
	}
	reply, err := webhookClient.Do(request)
	if err != nil {
		return errors.Unwrap(err) // without the URL
	}
	defer reply.Body.Close()
	_, _ = io.CopyN(io.Discard, reply.Body, 64<<10) // so that the connection is kept
	if reply.StatusCode/100 != 2 {
		return fmt.Errorf("it answered with status %d", reply.StatusCode)
	}
	return nil
}
