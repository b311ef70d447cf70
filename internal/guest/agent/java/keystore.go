package java

import (
	"bytes"
	"crypto/sha1"
	"encoding/asn1"
	"encoding/binary"
	"slices"

	"golang.org/x/crypto/cryptobyte"
)

// keystore is a Java key store that holds only trusted certificates. It is written as JKS, which every Java reads.
type keystore []keystoreEntry

type keystoreEntry struct {
	alias string
	added uint64 // Unix milliseconds
	der   []byte
}

const (
	jksHeader       = "\xfe\xed\xfe\xed\x00\x00\x00\x02"
	jksTrustedEntry = 2
	jksX509         = "\x00\x05X.509"
	// jksSalt precedes the content in its checksum: Java's default password in UTF-16, and a constant of the format.
	jksSalt = "\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00t" + "Mighty Aphrodite"
)

func jksChecksum(content []byte) []byte {
	sum := sha1.New()
	sum.Write([]byte(jksSalt))
	sum.Write(content)
	return sum.Sum(nil)
}

func (k keystore) encode() []byte {
	out := binary.BigEndian.AppendUint32([]byte(jksHeader), uint32(len(k)))
	for _, entry := range k {
		out = binary.BigEndian.AppendUint32(out, jksTrustedEntry)
		out = append(binary.BigEndian.AppendUint16(out, uint16(len(entry.alias))), entry.alias...)
		out = append(binary.BigEndian.AppendUint64(out, entry.added), jksX509...)
		out = append(binary.BigEndian.AppendUint32(out, uint32(len(entry.der))), entry.der...)
	}
	return append(out, jksChecksum(out)...)
}

// decodeKeystore returns nil for what encode could not write again: another format or password, or a private key.
func decodeKeystore(data []byte) (k keystore) {
	end := len(data) - sha1.Size
	if !bytes.HasPrefix(data, []byte(jksHeader)) || end < len(jksHeader)+4 || !bytes.Equal(data[end:], jksChecksum(data[:end])) {
		return nil
	}
	for in := cryptobyte.String(data[len(jksHeader)+4 : end]); !in.Empty(); {
		var entry keystoreEntry
		var kind, size uint32
		var alias cryptobyte.String
		if !in.ReadUint32(&kind) || kind != jksTrustedEntry || !in.ReadUint16LengthPrefixed(&alias) || !in.ReadUint64(&entry.added) ||
			!bytes.HasPrefix(in, []byte(jksX509)) || !in.Skip(len(jksX509)) || !in.ReadUint32(&size) || !in.ReadBytes(&entry.der, int(size)) {
			return nil
		}
		entry.alias = string(alias)
		k = append(k, entry)
	}
	return k
}

func (k keystore) without(unwanted func(keystoreEntry) bool) keystore {
	return slices.DeleteFunc(slices.Clone(k), unwanted)
}

// scanCertificates finds the certificates in a store of any format that does not encrypt them, such as the PKCS #12 of Java 18 and later.
func scanCertificates(data []byte) (k keystore) {
	for {
		start := bytes.Index(data, []byte{0x30, 0x82}) // a sequence of 256 bytes or more
		if start < 0 {
			return k
		}
		var certificate struct {
			Raw               asn1.RawContent
			Signed, Algorithm struct{ Raw asn1.RawContent }
			Signature         asn1.BitString
		}
		rest, err := asn1.Unmarshal(data[start:], &certificate)
		if data = data[start+1:]; err == nil {
			k, data = append(k, keystoreEntry{der: certificate.Raw}), rest
		}
	}
}
