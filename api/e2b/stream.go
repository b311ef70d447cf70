package e2b

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
)

// A stream of Connect's is frames, each with a byte of flags and four of length. The last has endFlag, and the outcome as JSON.
const (
	streamType  = "application/connect+"
	frameHeader = 5
	endFlag     = 2
	// brokenOutcome makes an SDK ask whether the sandbox is still there, and say so if it was killed.
	brokenOutcome = `{"error":{"code":"unavailable","message":"the connection to the sandbox ended before the stream completed"}}`
)

// finishedStream gives an agent's stream a last frame if it breaks off between two, as when its sandbox is killed.
type finishedStream struct {
	io.Closer
	frames *bufio.Reader
	unread int64 // of the current frame
}

func finishStream(body io.ReadCloser) *finishedStream {
	return &finishedStream{Closer: body, frames: bufio.NewReader(body)}
}

func (s *finishedStream) Read(to []byte) (int, error) {
	if s.unread == 0 {
		header, err := s.frames.Peek(frameHeader)
		if errors.Is(err, io.EOF) {
			return 0, io.EOF
		} else if err != nil {
			header = binary.BigEndian.AppendUint32([]byte{endFlag}, uint32(len(brokenOutcome)))
			s.frames.Reset(bytes.NewReader(append(header, brokenOutcome...)))
		}
		s.unread = frameHeader + int64(binary.BigEndian.Uint32(header[1:]))
	}
	n, err := s.frames.Read(to[:min(int64(len(to)), s.unread)])
	s.unread -= int64(n)
	return n, err
}
