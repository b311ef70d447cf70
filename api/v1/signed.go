package v1

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/control/traffic"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

const (
	signedRoute          = "/v1/signed/"
	defaultSignedSeconds = 900
)

// grant is all that a signed URL allows.
type grant struct {
	method, user, path string
	expires            int64
}

// sign uses the sandbox's access token as its key, so any replica can check the result and none stores it.
func (s *server) sign(ctx context.Context, ref tracker.Ref, g grant) (string, error) {
	tokens, err := s.plane.Traffic.Tokens(ctx, ref)
	if err != nil {
		return "", err
	}
	mac := hmac.New(sha256.New, []byte(tokens.Access))
	fmt.Fprintf(mac, "yurt signed url 1 %s %q %q %d", g.method, g.user, g.path, g.expires)
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil)), nil
}

func (s *server) SignFile(w http.ResponseWriter, r *http.Request, id model.ID, params model.SignFileParams) {
	signed, err := s.signedURL(r, id, params)
	reply(w, r, signed, err)
}

func (s *server) signedURL(r *http.Request, id string, params model.SignFileParams) (*model.SignedURL, error) {
	lifetime, err := positive(r, "expires_in_seconds", params.ExpiresInSeconds, defaultSignedSeconds)
	if err != nil {
		return nil, err
	}
	ref, err := s.plane.Traffic.Find(r.Context(), caller(r), id)
	if err != nil {
		return nil, err
	}
	g := grant{http.MethodGet, params.User, params.Path, time.Now().Unix() + int64(lifetime)}
	if params.Write {
		g.method = http.MethodPut
	}
	signature, err := s.sign(r.Context(), ref, g)
	if err != nil {
		return nil, err
	}
	query := url.Values{"path": {g.path}, "expires": {strconv.FormatInt(g.expires, 10)}, "signature": {signature}}
	if g.user != "" {
		query.Set("user", g.user)
	}
	link := url.URL{Scheme: "http", Host: r.Host, Path: signedRoute + id, RawQuery: query.Encode()}
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		link.Scheme = "https"
	}
	return &model.SignedURL{URL: link.String(), Method: g.method, ExpiresAt: time.Unix(g.expires, 0).UTC()}, nil
}

// redeem returns the guest if the signature is that of the grant.
func (s *server) redeem(ctx context.Context, id string, g grant, signature string) (*envd.Client, error) {
	if time.Now().Unix() > g.expires {
		return nil, fault.New(fault.Unauthenticated, "this signed URL has expired")
	}
	ref, err := s.plane.Traffic.Locate(ctx, id)
	if err != nil {
		return nil, err
	}
	want, err := s.sign(ctx, ref, g)
	if err != nil {
		return nil, err
	}
	if !hmac.Equal([]byte(signature), []byte(want)) {
		return nil, fault.New(fault.Unauthenticated, "the signature does not allow a %s of this URL", g.method)
	}
	traffic.NoteToken(ctx, ref)
	return s.plane.Traffic.Envd(ref), nil
}

func (s *server) ReadSignedFile(w http.ResponseWriter, r *http.Request, id model.ID, params model.ReadSignedFileParams) {
	guest, err := s.redeem(r.Context(), id, grant{http.MethodGet, params.User, params.Path, params.Expires}, params.Signature)
	if err == nil {
		err = sendFile(w, r, guest, params.User, params.Path)
	}
	if err != nil {
		fail(w, r, err)
	}
}

func (s *server) WriteSignedFile(w http.ResponseWriter, r *http.Request, id model.ID, params model.WriteSignedFileParams) {
	guest, err := s.redeem(r.Context(), id, grant{http.MethodPut, params.User, params.Path, params.Expires}, params.Signature)
	if err == nil {
		err = receive(r, guest.Write, params.User, params.Path)
	}
	reply(w, r, nil, err)
}
