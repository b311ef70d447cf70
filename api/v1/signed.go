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

	"github.com/yurt-sandbox/yurt/api/internal/rest"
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

// signedAPI issues and serves URLs that read or write one file without an API key.
type signedAPI struct{ traffic *traffic.Router }

// grant is all that a signed URL allows.
type grant struct {
	method, user, path string
	expires            int64
}

// sign uses the sandbox's access token as its key, so any replica can check the result and none stores it.
func (a signedAPI) sign(ctx context.Context, ref tracker.Ref, g grant) (string, error) {
	tokens, err := a.traffic.Tokens(ctx, ref)
	if err != nil {
		return "", err
	}
	mac := hmac.New(sha256.New, []byte(tokens.Access))
	fmt.Fprintf(mac, "yurt signed url 1 %s %q %q %d", g.method, g.user, g.path, g.expires)
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil)), nil
}

func (a signedAPI) issue(c call, params model.SignFileParams) error {
	lifetime, err := c.positive("expires_in_seconds", params.ExpiresInSeconds, defaultSignedSeconds)
	if err != nil {
		return err
	}
	ref, err := a.traffic.Find(c.Context(), c.caller, c.id())
	if err != nil {
		return err
	}
	g := grant{http.MethodGet, params.User, params.Path, time.Now().Unix() + int64(lifetime)}
	if params.Write {
		g.method = http.MethodPut
	}
	signature, err := a.sign(c.Context(), ref, g)
	query := url.Values{"path": {g.path}, "expires": {strconv.FormatInt(g.expires, 10)}, "signature": {signature}}
	if g.user != "" {
		query.Set("user", g.user)
	}
	return c.reply(model.SignedURL{URL: rest.Link(c.Request, signedRoute+c.id(), query), Method: g.method, ExpiresAt: time.Unix(g.expires, 0).UTC()}, err)
}

// redeem returns the guest if the signature is that of the grant.
func (a signedAPI) redeem(ctx context.Context, id string, g grant, signature string) (*envd.Client, error) {
	if time.Now().Unix() > g.expires {
		return nil, fault.New(fault.Unauthenticated, "this signed URL has expired")
	}
	ref, err := a.traffic.Locate(ctx, id)
	if err != nil {
		return nil, err
	}
	want, err := a.sign(ctx, ref, g)
	if err != nil {
		return nil, err
	}
	if !hmac.Equal([]byte(signature), []byte(want)) {
		return nil, fault.New(fault.Unauthenticated, "the signature does not allow a %s of this URL", g.method)
	}
	traffic.NoteToken(ctx, ref)
	return a.traffic.Envd(ref), nil
}

func (a signedAPI) read(c call, params model.ReadSignedFileParams) error {
	guest, err := a.redeem(c.Context(), c.id(), grant{http.MethodGet, params.User, params.Path, params.Expires}, params.Signature)
	if err != nil {
		return err
	}
	return readFile(c, guest, model.ReadFileParams{User: params.User, Path: params.Path})
}

func (a signedAPI) write(c call, params model.WriteSignedFileParams) error {
	guest, err := a.redeem(c.Context(), c.id(), grant{http.MethodPut, params.User, params.Path, params.Expires}, params.Signature)
	if err != nil {
		return err
	}
	return writeFile(c, guest, model.WriteFileParams{User: params.User, Path: params.Path})
}
