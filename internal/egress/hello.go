package egress

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net"
	"slices"
)

// Numbers from RFC 8446.
const (
	recordChangeCipher = 20
	recordAlert        = 21
	recordHandshake    = 22
	recordData         = 23
	recordHeader       = 5
	maxRecord          = 16<<10 + 256
	clientHello        = 1
	serverHello        = 2

	extensionECH  = 0xfe0d
	extensionESNI = 0xffce

	// maxHelloBytes bounds a hello with its records' headers. Those with post-quantum keys have about 2 KiB.
	maxHelloBytes = 32 << 10
)

var (
	errNotHello = errors.New("not a TLS hello")
	// retryRandom in a server's hello asks the client for a second one.
	retryRandom = sha256.Sum256([]byte("HelloRetryRequest"))
	// accessDenied is a fatal alert.
	accessDenied = []byte{recordAlert, 3, 3, 0, 2, 2, 49}
)

func recordLength(record []byte) int { return int(binary.BigEndian.Uint16(record[3:])) }

// peekRecord waits for the whole TLS record that starts at offset in the pending bytes.
func peekRecord(s *stream, offset int) ([]byte, error) {
	if err := s.fill(offset + recordHeader); err != nil {
		return nil, err
	}
	length := recordLength(s.pending[offset:])
	if kind := s.pending[offset]; kind < recordChangeCipher || kind > recordData || length == 0 || length > maxRecord {
		return nil, errNotHello
	}
	end := offset + recordHeader + length
	if err := s.fill(end); err != nil {
		return nil, err
	}
	return s.pending[offset:end], nil
}

// peekHandshake joins records until they hold a whole message. It returns all their content, and their size on the wire.
func peekHandshake(s *stream) (content []byte, size int, err error) {
	for len(content) < 4 || len(content) < messageLength(content) {
		record, err := peekRecord(s, size)
		if err != nil {
			return nil, 0, err
		}
		if size += len(record); record[0] != recordHandshake || size > maxHelloBytes {
			return nil, 0, errNotHello
		}
		content = append(content, record[recordHeader:]...)
	}
	return content, size, nil
}

func messageLength(message []byte) int { return 4 + int(binary.BigEndian.Uint32(message)&0xffffff) }

// hello is what matters of a ClientHello.
type hello struct {
	serverName string
	// encrypted says that the true name may be hidden. Browsers also send a decoy that looks the same.
	encrypted bool
	size      int
}

// peekHello reads a ClientHello, however it is cut into records and packets. Nothing may follow it in its last record.
func peekHello(guest *stream) (hello, error) {
	message, size, err := peekHandshake(guest)
	if err != nil {
		return hello{}, err
	}
	if len(message) != messageLength(message) {
		return hello{}, errNotHello
	}
	// crypto/tls does the parsing, and refuses a repeated extension or a second name.
	found, err := hello{}, errNotHello
	_ = tls.Server(replay{reader: bytes.NewReader(guest.pending[:size])}, &tls.Config{
		GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			encrypted := slices.Contains(info.Extensions, extensionECH) || slices.Contains(info.Extensions, extensionESNI)
			found, err = hello{serverName: info.ServerName, encrypted: encrypted, size: size}, nil
			return nil, errors.ErrUnsupported
		},
	}).Handshake()
	return found, err
}

// replay is a connection that reads from memory and writes to nowhere.
type replay struct {
	net.Conn
	reader *bytes.Reader
}

func (r replay) Read(p []byte) (int, error)  { return r.reader.Read(p) }
func (r replay) Write(p []byte) (int, error) { return len(p), nil }

// peekRetry waits for a server's first message, and reports whether it asks for a second hello.
func peekRetry(server *stream) (retry bool, size int, err error) {
	message, size, err := peekHandshake(server)
	const random = 6 // after the type, the length and the version
	return err == nil && message[0] == serverHello && bytes.HasPrefix(message[min(random, len(message)):], retryRandom[:]), size, err
}
