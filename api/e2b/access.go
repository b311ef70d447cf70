package e2b

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/control/traffic"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
)

// These have E2B's own words and no error_code, since its clients compare the whole body.
var (
	errBadSignature     = fault.New(fault.Unauthenticated, "invalid signature")
	errExpiredSignature = fault.New(fault.Unauthenticated, "signature is already expired")
)

// openAgent returns the sandbox whose agent r may reach, by its token or its signature. The id is
// empty if the request named no sandbox.
func (g guestProxy) openAgent(r *http.Request, id string) (tracker.Ref, error) {
	ctx, token := r.Context(), r.Header.Get(accessTokenHeader)
	switch {
	case token == "" && r.URL.Path == "/files" && r.URL.Query().Has("signature"):
		return g.openSigned(r, id)
	case token == "":
		return tracker.Ref{}, fault.New(fault.Unauthenticated, "a sandbox's commands and files need its access token, in the header %s", accessTokenHeader)
	case id == "":
		return g.traffic.LocateByToken(ctx, token)
	}
	ref, err := g.traffic.Locate(ctx, id)
	if err != nil {
		return ref, err
	}
	return ref, g.traffic.CheckAccessToken(ctx, ref, token)
}

func (g guestProxy) openSigned(r *http.Request, id string) (tracker.Ref, error) {
	signedWith, err := signatureCheck(r, time.Now())
	if err != nil {
		return tracker.Ref{}, err
	}
	if id == "" {
		ref, err := g.traffic.LocateBySignature(r.Context(), signedWith)
		if code := fault.CodeOf(err); code == fault.SandboxNotFound || code == fault.Unauthenticated {
			err = errBadSignature
		}
		return ref, err
	}
	ref, err := g.traffic.Locate(r.Context(), id)
	if err != nil {
		return ref, err
	}
	tokens, err := g.traffic.Tokens(r.Context(), ref)
	if err == nil && !signedWith(tokens.Access) {
		err = errBadSignature
	}
	return ref, err
}

// signatureCheck returns a function that tells whether r's URL was signed with an access token.
// A signature covers the path, the direction, the user and the expiry.
func signatureCheck(r *http.Request, now time.Time) (func(token string) bool, error) {
	query := r.URL.Query()
	operation := map[string]string{http.MethodGet: "read", http.MethodHead: "read", http.MethodPost: "write"}[r.Method]
	// The signed fields are joined by colons, so one in the user's name could shift them.
	if operation == "" || strings.Contains(query.Get("username"), ":") {
		return nil, errBadSignature
	}
	before, after := query.Get("path")+":"+operation+":"+query.Get("username")+":", ""
	if query.Has("signature_expiration") {
		expiry, err := strconv.ParseInt(query.Get("signature_expiration"), 10, 64)
		if err != nil {
			return nil, errBadSignature
		}
		if expiry < now.Unix() {
			return nil, errExpiredSignature
		}
		after = ":" + strconv.FormatInt(expiry, 10)
	}
	signature := []byte(query.Get("signature"))
	return func(token string) bool {
		digest := sha256.Sum256([]byte(before + token + after))
		return subtle.ConstantTimeCompare(signature, []byte("v1_"+base64.RawStdEncoding.EncodeToString(digest[:]))) == 1
	}, nil
}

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
		return fault.New(fault.Unauthenticated, "port %d is the code interpreter's, and needs the sandbox's access token in the header %s; "+
			"version 1 of its SDKs sends none, so upgrade e2b-code-interpreter or @e2b/code-interpreter to version 2", interpreter.Port, accessTokenHeader)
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
