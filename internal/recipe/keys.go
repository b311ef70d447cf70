package recipe

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
)

// keyVersion changes whenever the same step would make other files.
const keyVersion = 1

// Keys returns the cache key of each step. It covers the step, all steps before it, the egress policy, and
// origin, which must tell apart all else that a step can see: the base's content, the size and whose secrets it has.
// digests gives each upload's real digest, since a name may have been given to other files.
func (r Recipe) Keys(origin any, digests map[Upload]string) []string {
	key := hash(keyVersion, origin, r.Escape, r.Egress)
	keys := make([]string, len(r.Steps))
	for i, step := range r.Steps {
		step.Text, step.Force = "", false
		if step.Copy != nil {
			step.Copy = new(*step.Copy)
			step.Copy.Upload = Upload(digests[step.Copy.Upload])
		}
		key = hash(key, step)
		keys[i] = key
	}
	return keys
}

// Cacheable is the number of steps, from the first, that may come from the cache.
func (r Recipe) Cacheable() int {
	if r.Force {
		return 0
	}
	if forced := slices.IndexFunc(r.Steps, func(s Step) bool { return s.Force }); forced >= 0 {
		return forced
	}
	return len(r.Steps)
}

func hash(parts ...any) string {
	text, err := json.Marshal(parts)
	if err != nil {
		panic(err) // the caller's origin is not plain data
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}
