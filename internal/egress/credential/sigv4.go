package credential

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go/encoding/httpbinding"
	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/vault"
)

const (
	// Services other than S3 want a body's hash before the body, which is held meanwhile.
	maxSignedBody = 16 << 20
	maxHeldBytes  = 2 * maxSignedBody // for all of a sandbox's requests

	payloadHeader = "X-Amz-Content-Sha256"
)

// presignParams are left by a tool that signed a URL with stand-in keys.
var presignParams = []string{
	"X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires", "X-Amz-Security-Token", "X-Amz-Signature", "X-Amz-SignedHeaders",
}

// signV4 signs req in place of any signature that it has, and returns the signature.
func signV4(ctx context.Context, req *http.Request, c vault.Credential, held *semaphore.Weighted) (string, error) {
	s3 := c.Service == "s3"
	payload, err := payloadHash(ctx, req, s3, held)
	if err != nil {
		return "", err
	}
	req.Header.Del("X-Amz-Security-Token")
	req.URL.RawQuery = strings.Join(queryWithout(req.URL.RawQuery, presignParams...), "&")
	if s3 {
		req.Header.Set(payloadHeader, payload)
		req.URL.RawPath = httpbinding.EscapePath(req.URL.Path, false)
	}

	// Sign only the headers that AWS insists on, since the way to it may change others.
	signed := &http.Request{Method: req.Method, URL: req.URL, Host: req.Host, Header: http.Header{}}
	for name, values := range req.Header {
		if strings.HasPrefix(name, "X-Amz-") || name == "Content-Type" || name == "Content-Md5" {
			signed.Header[name] = values
		}
	}
	keys := aws.Credentials{AccessKeyID: c.Username, SecretAccessKey: string(c.Value), SessionToken: string(c.SessionToken)}
	// A signer caches derived keys by their id alone, so a shared one would miss a changed value.
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = s3 })
	if err := signer.SignHTTP(ctx, keys, signed, payload, c.Service, c.Region, time.Now()); err != nil {
		return "", err
	}
	req.Host = signed.Host
	maps.Copy(req.Header, signed.Header)
	_, signature, _ := strings.Cut(req.Header.Get("Authorization"), "Signature=")
	return signature, nil
}

// payloadHash returns what the signature says of the body. It reads the body only if it must.
func payloadHash(ctx context.Context, req *http.Request, s3 bool, held *semaphore.Weighted) (string, error) {
	switch claimed := req.Header.Get(payloadHeader); {
	case strings.HasPrefix(claimed, "STREAMING-AWS4-"):
		return "", fault.New(fault.Unsupported, "a body whose chunks are each signed cannot be signed again: turn off payload signing or chunked encoding in the client")
	case claimed != "":
		return claimed, nil // the server checks it against the body
	case req.Body == nil || req.Body == http.NoBody:
		return hashOf(nil), nil
	case s3:
		return "UNSIGNED-PAYLOAD", nil
	}

	tooLarge := fault.New(fault.TooLarge, "a body of more than %d MiB can be signed only if the request gives its hash in %s", maxSignedBody>>20, payloadHeader)
	size := req.ContentLength
	if size > maxSignedBody {
		return "", tooLarge
	}
	if size <= 0 {
		size = maxSignedBody
	}
	if err := held.Acquire(ctx, size); err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { held.Release(size) })
	body, err := io.ReadAll(io.LimitReader(req.Body, size+1))
	if err != nil {
		return "", fault.Wrap(err, fault.Invalid, "cannot read the request's body")
	}
	if int64(len(body)) > size {
		return "", tooLarge
	}
	req.Body, req.ContentLength, req.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	return hashOf(body), nil
}

func hashOf(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}
