// Package hexid makes names that are safe in any path, since they are hex digits.
package hexid

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
)

// Digest returns the SHA-256 of text.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// Random returns that many random bytes.
func Random(bytes int) string {
	b := make([]byte, bytes)
	rand.Read(b)
	return hex.EncodeToString(b)
}
