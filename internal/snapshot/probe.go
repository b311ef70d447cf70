package snapshot

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
)

const probesFolder = "probes/"

// Probe writes, lists, reads and deletes one small object in the repository. If one of those fails, it says which.
func (r *Repository) Probe(ctx context.Context) (action string, err error) {
	name := rand.Text()
	if err := r.objects.put(ctx, probesFolder+name, []byte(name)); err != nil {
		return "write to", err
	}
	defer func() {
		if failed := r.objects.remove(context.WithoutCancel(ctx), probesFolder+name); err == nil && failed != nil {
			action, err = "delete from", failed
		}
	}()
	if listed, err := r.objects.keysIn(ctx, probesFolder, name); err != nil {
		return "list", err
	} else if !listed[name] {
		return "list", errStore(errors.New("a list lacks an object that was just written"))
	}
	reader, err := r.objects.bucket.Get(ctx, r.objects.prefix+probesFolder+name)
	if err != nil {
		return "read from", errStore(err)
	}
	defer reader.Close()
	if read, err := io.ReadAll(io.LimitReader(reader, 1<<10)); err != nil {
		return "read from", errStore(err)
	} else if !bytes.Equal(read, []byte(name)) {
		return "read from", errStore(fmt.Errorf("an object of %d bytes came back changed", len(name)))
	}
	return "", nil
}
