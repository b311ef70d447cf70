package snapshot

import "context"

// Size returns the bytes of all the tenant's objects, with those that are deleted and not yet collected. It lists them all.
func (r *Repository) Size(ctx context.Context) (total int64, _ error) {
	objects, err := r.objects.bucket.Walk(ctx, r.objects.prefix)
	for _, object := range objects {
		total += object.Size
	}
	return total, errStore(err)
}
