package bucket

import "context"

// Guarded asks allow before each change to a bucket, and fails with its error. Reads need no permission.
func Guarded(b Bucket, allow func(context.Context) error) Bucket { return guarded{b, allow} }

type guarded struct {
	Bucket
	allow func(context.Context) error
}

func (g guarded) Put(ctx context.Context, key string, data []byte) error {
	if err := g.allow(ctx); err != nil {
		return err
	}
	return g.Bucket.Put(ctx, key, data)
}

func (g guarded) Delete(ctx context.Context, key string) error {
	if err := g.allow(ctx); err != nil {
		return err
	}
	return g.Bucket.Delete(ctx, key)
}
