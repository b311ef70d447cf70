package build

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
)

// member is a directory or a small file in an archive. Its size is that of its text.
type member struct {
	header tar.Header
	text   string
}

func archiveOf(members ...member) (io.Reader, error) {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for _, m := range members {
		m.header.Size = int64(len(m.text))
		if err := out.WriteHeader(&m.header); err != nil {
			return nil, err
		}
		if _, err := io.WriteString(out, m.text); err != nil {
			return nil, err
		}
	}
	return &archive, out.Close()
}

// writeMembers unpacks members in dir, as user.
func (w *stepRunner) writeMembers(ctx context.Context, user, dir string, members ...member) error {
	archive, err := archiveOf(members...)
	if err != nil {
		return err
	}
	return w.guest.WriteArchive(ctx, user, dir, archive)
}
