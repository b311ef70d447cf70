package e2b

import (
	"crypto/hmac"
	"net/http"
	"regexp"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/control/traffic"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
)

// managementPath matches the calls on which the code interpreter's SDKs send the traffic token, and not the access token.
// None of them runs code.
var managementPath = regexp.MustCompile(`^/(health|contexts(/[\w-]+(/restart)?)?)$`)

// serveInterpreter guards the code interpreter's port. It does so in every sandbox, since any template may derive from the interpreter's.
func (g guestProxy) serveInterpreter(c call, id string) error {
	if answerPreflight(c.w, c.Request) {
		return nil
	}
	if err := g.checkInterpreterToken(c.Request, id); err != nil {
		return err
	}
	return g.servePort(c, id, interpreter.Port)
}

func (g guestProxy) checkInterpreterToken(r *http.Request, id string) error {
	if err := auditlog.Begin(r.Context(), "interpreter.call", id); err != nil {
		return err
	}
	managing, token := managementPath.MatchString(r.URL.EscapedPath()), r.Header.Get(accessTokenHeader)
	if token == "" && !managing {
		return fault.New(fault.Unauthenticated, "port %d is the code interpreter's, and needs the sandbox's access token in the header %s", interpreter.Port, accessTokenHeader)
	}
	ref, err := g.traffic.Locate(r.Context(), id)
	if err != nil {
		return err
	}
	if managing {
		err = g.checkEitherToken(r, ref)
	} else {
		err = g.traffic.CheckAccessToken(r.Context(), ref, token)
	}
	if err != nil {
		return err
	}
	traffic.NoteToken(r.Context(), ref)
	return nil
}

// checkEitherToken demands a token even if the sandbox's other ports are public, since every preview URL shows its id.
func (g guestProxy) checkEitherToken(r *http.Request, ref tracker.Ref) error {
	traffic := r.Header.Get(trafficTokenHeader)
	if ref.Ingress.Private {
		return g.traffic.CheckTrafficToken(r.Context(), ref, traffic)
	}
	tokens, err := g.traffic.Tokens(r.Context(), ref)
	if err != nil || hmac.Equal([]byte(traffic), []byte(tokens.Traffic)) || hmac.Equal([]byte(r.Header.Get(accessTokenHeader)), []byte(tokens.Access)) {
		return err
	}
	return fault.New(fault.Unauthenticated, "the code interpreter's contexts need the sandbox's traffic token in the header %s; "+
		"an SDK gets it from Sandbox.create or Sandbox.connect", trafficTokenHeader)
}
