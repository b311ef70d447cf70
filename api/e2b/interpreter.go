package e2b

import (
	"net/http"
	"regexp"

	"github.com/yurt-sandbox/yurt/api/service"
	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
)

// tokenlessPath matches the calls that the code interpreter's SDKs make without the access token. None of them runs code.
var tokenlessPath = regexp.MustCompile(`^/(health|contexts(/[\w-]+(/restart)?)?)$`)

// serveInterpreter guards the code interpreter's port. It does so in every sandbox, since any template may derive from the interpreter's.
func (a *adapter) serveInterpreter(w http.ResponseWriter, r *http.Request, id string) {
	if answerPreflight(w, r) {
		return
	}
	if !tokenlessPath.MatchString(r.URL.EscapedPath()) {
		if err := a.checkInterpreterToken(r, id); err != nil {
			a.failProxy(w, r, err)
			return
		}
	}
	a.servePort(w, r, id, interpreter.Port)
}

func (a *adapter) checkInterpreterToken(r *http.Request, id string) error {
	if err := auditlog.Begin(r.Context(), "interpreter.call", id); err != nil {
		return err
	}
	token := r.Header.Get(accessTokenHeader)
	if token == "" {
		return fault.New(fault.Unauthenticated, "port %d is the code interpreter's, and needs the sandbox's access token in the header %s", interpreter.Port, accessTokenHeader)
	}
	ref, err := a.service.Locate(r.Context(), id)
	if err != nil {
		return err
	}
	if err := a.service.CheckAccessToken(r.Context(), ref, token); err != nil {
		return err
	}
	service.NoteToken(r.Context(), ref)
	return nil
}
