package bucket

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const (
	// Objects are at most some tens of MiB, so a request that takes longer than these has hung.
	s3Timeout       = 5 * time.Minute
	s3HeaderTimeout = 30 * time.Second
	s3Attempts      = 3
)

type s3Bucket struct {
	client       minio.Core
	name, prefix string
}

func openS3(u *url.URL, keys KeySource) (Bucket, error) {
	if err := s3utils.CheckValidBucketName(u.Host); err != nil {
		return nil, fmt.Errorf("the snapshot store's bucket %q: %w", u.Host, err)
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("the snapshot store's URL has a malformed query")
	}
	endpoint, options, err := s3Options(query, keys)
	if err != nil {
		return nil, err
	}
	client, err := minio.New(endpoint, options)
	if err != nil {
		return nil, fmt.Errorf("the snapshot store's endpoint: %w", err)
	}
	client.SetS3EnableDualstack(false)
	s3 := &s3Bucket{client: minio.Core{Client: client}, name: u.Host, prefix: strings.TrimPrefix(strings.Trim(u.Path, "/")+"/", "/")}
	return intercepted{s3, retryThrottled}, nil
}

func s3Options(query url.Values, keys KeySource) (endpoint string, _ *minio.Options, _ error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout, transport.MaxIdleConnsPerHost, transport.DisableCompression = s3HeaderTimeout, 16, true
	// All requests share one HTTP/2 connection, which Go would go on using after its server has gone silent.
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: s3HeaderTimeout / 2, PingTimeout: s3HeaderTimeout / 2}
	endpoint = "s3.amazonaws.com"
	options := &minio.Options{
		Secure: true, Transport: transport, MaxRetries: s3Attempts,
		Region: cmp.Or(os.Getenv("AWS_REGION"), "us-east-1"),
		Creds:  credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}),
	}
	for name, values := range query {
		switch value := values[0]; {
		case len(values) > 1 || value == "":
			return "", nil, fmt.Errorf("the snapshot store's URL must give %q one value", name)
		case name == "endpoint":
			server, err := url.Parse(value)
			if err != nil || server.Host == "" || strings.TrimSuffix(value, "/") != server.Scheme+"://"+server.Host || server.Scheme != "http" && server.Scheme != "https" {
				return "", nil, errors.New("the snapshot store's endpoint is not of the form https://HOST[:PORT]")
			}
			endpoint, options.Secure = server.Host, server.Scheme == "https"
		case name == "region":
			options.Region = value
		case name == "credentials" && value == "instance":
			// Only this provider asks a metadata address.
			options.Creds = credentials.NewIAM("")
		case name == "credentials" && value == "vault":
			if keys == nil {
				return "", nil, errNoKeySource
			}
			options.Creds = credentials.New(&keyCache{source: keys, maxAge: keysMaxAge})
		default:
			return "", nil, fmt.Errorf("the snapshot store's URL has %q; it takes endpoint=URL, region=NAME and credentials=instance or vault", name)
		}
	}
	return endpoint, options, nil
}

func (b *s3Bucket) Put(ctx context.Context, key string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, s3Timeout)
	defer cancel()
	// With a signed hash the server refuses what was damaged on the way. The option turns off the streamed form of it.
	sum := sha256.Sum256(data)
	_, err := b.client.PutObject(ctx, b.name, b.prefix+key, bytes.NewReader(data), int64(len(data)), "", hex.EncodeToString(sum[:]),
		minio.PutObjectOptions{DisableContentSha256: true})
	return err
}

func (b *s3Bucket) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	return b.get(ctx, key, minio.GetObjectOptions{})
}

func (b *s3Bucket) GetRange(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	var options minio.GetObjectOptions
	if err := options.SetRange(offset, offset+length-1); err != nil {
		return nil, err
	}
	content, err := b.get(ctx, key, options)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(io.LimitReader(content, length))
}

func (b *s3Bucket) get(ctx context.Context, key string, options minio.GetObjectOptions) (io.ReadCloser, error) {
	ctx, cancel := context.WithTimeout(ctx, s3Timeout)
	content, info, _, err := b.client.GetObject(ctx, b.name, b.prefix+key, options)
	if err == nil {
		return download{content, cancel, fmt.Sprint(info.ETag, info.LastModified.UnixNano())}, nil
	}
	cancel()
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil, fmt.Errorf("%s: %w", key, fs.ErrNotExist)
	}
	return nil, err
}

type download struct {
	io.ReadCloser
	cancel context.CancelFunc
	stamp  string
}

func (d download) Stamp() string { return d.stamp }

func (d download) Close() error {
	defer d.cancel()
	return d.ReadCloser.Close()
}

func (b *s3Bucket) List(ctx context.Context, prefix string) ([]Object, error) {
	objects, _, err := b.list(ctx, prefix, false)
	return objects, err
}

func (b *s3Bucket) Walk(ctx context.Context, folder string) ([]Object, error) {
	objects, _, err := b.list(ctx, folder, true)
	return objects, err
}

func (b *s3Bucket) Folders(ctx context.Context) ([]string, error) {
	_, folders, err := b.list(ctx, "", false)
	return folders, err
}

func (b *s3Bucket) list(ctx context.Context, prefix string, recursive bool) (objects []Object, folders []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, s3Timeout)
	defer cancel()
	for entry := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + prefix, Recursive: recursive}) {
		if entry.Err != nil {
			return nil, nil, entry.Err
		}
		if key, isFolder := strings.CutSuffix(strings.TrimPrefix(entry.Key, b.prefix), "/"); isFolder {
			folders = append(folders, key)
		} else if key != "" {
			objects = append(objects, Object{Key: key, Size: entry.Size, Modified: entry.LastModified, ETag: entry.ETag})
		}
	}
	// A cancelled listing just ends, and the collector must never take a part for the whole.
	return objects, folders, ctx.Err()
}

func (b *s3Bucket) Delete(ctx context.Context, key string) error {
	ctx, cancel := context.WithTimeout(ctx, s3Timeout)
	defer cancel()
	return b.client.RemoveObject(ctx, b.name, b.prefix+key, minio.RemoveObjectOptions{})
}

// maxThrottleWait is how long a call outwaits S3, which throttles a prefix until it has added capacity for it.
const maxThrottleWait = time.Minute

// retryThrottled repeats a call that S3 throttles. The client's own retries stay few, so that a store that is down fails fast.
func retryThrottled(ctx context.Context, _ string, call func() error) error {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 375 * time.Millisecond, MaxInterval: 6 * time.Second, Multiplier: 2, RandomizationFactor: 1.0 / 3}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := call()
		reply := minio.ToErrorResponse(err)
		if reply.Code == "SlowDown" || reply.Code == "SlowDownRead" || reply.Code == "SlowDownWrite" || reply.StatusCode == http.StatusTooManyRequests {
			return struct{}{}, err
		}
		return struct{}{}, backoff.Permanent(err)
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(maxThrottleWait))
	return err
}

const (
	// keysMaxAge is how long a rotation of the keys takes to arrive.
	keysMaxAge = time.Minute
	// Requests wait for the source, and only briefly if there are keys to fall back on.
	firstKeysTimeout, keysTimeout = 10 * time.Second, 2 * time.Second
)

type Keys struct{ ID, Secret, Session string }

// KeySource reads the keys of a store whose URL says credentials=vault.
type KeySource func(context.Context) (Keys, error)

var errNoKeySource = errors.New("the snapshot store's URL has credentials=vault, and this part of yurt was given no way to Vault")

// keyCache is a credentials.Provider that keeps the last keys while their source is away.
type keyCache struct {
	source KeySource
	maxAge time.Duration

	mu    sync.Mutex
	keys  Keys
	asked time.Time
}

func (c *keyCache) IsExpired() bool { return true } // so that every request asks Retrieve

func (c *keyCache) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return c.Retrieve()
}

func (c *keyCache) Retrieve() (credentials.Value, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.keys != (Keys{}); !known {
		if err := c.fetch(firstKeysTimeout); err != nil {
			return credentials.Value{}, err
		}
	} else if time.Since(c.asked) >= c.maxAge {
		if err := c.fetch(keysTimeout); err != nil {
			slog.Warn("keeping the store's last credentials", "error", err)
		}
	}
	return credentials.Value{AccessKeyID: c.keys.ID, SecretAccessKey: c.keys.Secret, SessionToken: c.keys.Session, SignerType: credentials.SignatureV4}, nil
}

func (c *keyCache) fetch(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	keys, err := c.source(ctx)
	if c.asked = time.Now(); err == nil {
		c.keys = keys
	}
	return err
}
