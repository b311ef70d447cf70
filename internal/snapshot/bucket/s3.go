package bucket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// Objects are at most some tens of MiB, so a request that takes longer than these has hung.
const (
	s3Timeout       = 5 * time.Minute
	s3HeaderTimeout = 30 * time.Second
)

type s3Bucket struct {
	client *s3.Client
	name   *string
	prefix string
}

func openS3(ctx context.Context, u *url.URL) (Bucket, error) {
	client := awshttp.NewBuildableClient().WithTimeout(s3Timeout).
		WithTransportOptions(func(t *http.Transport) { t.ResponseHeaderTimeout = s3HeaderTimeout })
	options := []func(*config.LoadOptions) error{
		config.WithHTTPClient(client), config.WithDefaultRegion("us-east-1"), config.WithEC2IMDSClientEnableState(imds.ClientDisabled),
	}
	var endpoint string
	for name, values := range u.Query() {
		switch value := values[0]; {
		case name == "endpoint":
			endpoint = value
		case name == "region":
			options = append(options, config.WithRegion(value))
		case name == "credentials" && value == "instance":
			options = append(options, config.WithEC2IMDSClientEnableState(imds.ClientEnabled))
		default:
			return nil, fmt.Errorf("the snapshot store's URL has %q; it takes endpoint=URL, region=NAME and credentials=instance", name)
		}
	}
	loaded, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return nil, err
	}
	b := &s3Bucket{name: aws.String(u.Host), prefix: strings.TrimPrefix(strings.Trim(u.Path, "/")+"/", "/")}
	b.client = s3.NewFromConfig(loaded, func(o *s3.Options) {
		// Every object carries its own check, and servers other than Amazon's differ on these.
		o.RequestChecksumCalculation, o.ResponseChecksumValidation = aws.RequestChecksumCalculationWhenRequired, aws.ResponseChecksumValidationWhenRequired
		if endpoint != "" {
			o.BaseEndpoint, o.UsePathStyle = &endpoint, true
		}
	})
	return b, nil
}

func (b *s3Bucket) Put(ctx context.Context, key string, data []byte) error {
	_, err := b.client.PutObject(ctx, &s3.PutObjectInput{Bucket: b.name, Key: aws.String(b.prefix + key), Body: bytes.NewReader(data)})
	return err
}

func (b *s3Bucket) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: b.name, Key: aws.String(b.prefix + key)})
	if _, missing := errors.AsType[*types.NoSuchKey](err); missing {
		return nil, fmt.Errorf("%s: %w", key, fs.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	return object.Body, nil
}

func (b *s3Bucket) List(ctx context.Context, prefix string) (objects []Object, err error) {
	err = b.eachPage(ctx, prefix, func(page *s3.ListObjectsV2Output) {
		for _, o := range page.Contents {
			key := strings.TrimPrefix(aws.ToString(o.Key), b.prefix)
			objects = append(objects, Object{Key: key, Size: aws.ToInt64(o.Size), Modified: aws.ToTime(o.LastModified)})
		}
	})
	return objects, err
}

func (b *s3Bucket) Folders(ctx context.Context) (names []string, err error) {
	err = b.eachPage(ctx, "", func(page *s3.ListObjectsV2Output) {
		for _, folder := range page.CommonPrefixes {
			names = append(names, strings.Trim(strings.TrimPrefix(aws.ToString(folder.Prefix), b.prefix), "/"))
		}
	})
	return names, err
}

func (b *s3Bucket) eachPage(ctx context.Context, prefix string, visit func(*s3.ListObjectsV2Output)) error {
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: b.name, Prefix: aws.String(b.prefix + prefix), Delimiter: aws.String("/")})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		visit(page)
	}
	return nil
}

func (b *s3Bucket) Delete(ctx context.Context, key string) error {
	_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: b.name, Key: aws.String(b.prefix + key)})
	return err
}
