package e2b

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

var errBadSignature = fault.New(fault.Unauthenticated, "the URL's signature is wrong, or its sandbox has ended")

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
			return nil, fault.New(fault.Unauthenticated, "the URL's signature has expired")
		}
		after = ":" + strconv.FormatInt(expiry, 10)
	}
	signature := []byte(query.Get("signature"))
	return func(token string) bool {
		digest := sha256.Sum256([]byte(before + token + after))
		return subtle.ConstantTimeCompare(signature, []byte("v1_"+base64.RawStdEncoding.EncodeToString(digest[:]))) == 1
	}, nil
}
