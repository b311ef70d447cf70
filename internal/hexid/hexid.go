// Package hexid makes names that are safe in any path, since they are hex digits.
package hexid

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
)

// Digest returns the SHA-256 of text, as 64 hex digits.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// Random returns that many bytes from crypto/rand, as twice as many hex digits.
func Random(bytes int) string {
	b := make([]byte, bytes)
	rand.Read(b)
	return hex.EncodeToString(b)
}
