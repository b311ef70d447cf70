package policy

import (
	"slices"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// OnlySecrets fails if a credential uses a secret that an API key is not held to. A nil list allows every secret.
func (p Policy) OnlySecrets(allowed []string) error {
	for _, c := range p.Credentials {
		if allowed != nil && !slices.Contains(allowed, c.Secret) {
			return fault.New(fault.Forbidden, "the sandbox's policy has the secret %.100q for %.100s, which this API key may not use; "+
				"leave that credential or its host out, or use a key that has the secret", c.Secret, c.Host)
		}
	}
	return nil
}
