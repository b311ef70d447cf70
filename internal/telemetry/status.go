package telemetry

import (
	"bufio"
	"net"
	"net/http"
)

// OnStatus returns w with a hook: answered is called once, just before the reply's status is sent.
func OnStatus(w http.ResponseWriter, answered func(status int)) http.ResponseWriter {
	return &statusWriter{ResponseWriter: w, answered: answered}
}

// statusWriter learns a reply's status, in whichever way the handler begins it.
type statusWriter struct {
	http.ResponseWriter
	answered func(status int) // nil once it has been called
}

func (w *statusWriter) note(status int) {
	if answered := w.answered; answered != nil {
		w.answered = nil
		answered(status)
	}
}

func (w *statusWriter) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.note(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *statusWriter) Write(p []byte) (int, error) {
	w.note(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

func (w *statusWriter) FlushError() error {
	w.note(http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *statusWriter) Flush() { _ = w.FlushError() }

func (w *statusWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.note(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
