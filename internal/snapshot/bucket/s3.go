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
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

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
	ctx, cancel := context.WithTimeout(ctx, s3Timeout)
	content, info, _, err := b.client.GetObject(ctx, b.name, b.prefix+key, minio.GetObjectOptions{})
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
