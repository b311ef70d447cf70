package vaulttest

import (
	"strings"
	"testing"

	"github.com/hashicorp/vault/api"
)

// Census is how much a Vault keeps of what logins leave.
type Census struct{ Entities, Tokens, Leases int }

// Count takes a client with an administrator's token.
func Count(t testing.TB, admin *api.Client) Census {
	t.Helper()
	var count func(path string) int
	count = func(path string) (n int) {
		reply, err := admin.Logical().List(path)
		if must(t, err); reply == nil {
			return 0
		}
		keys, _ := reply.Data["keys"].([]any)
		for _, key := range keys {
			if name, _ := key.(string); strings.HasSuffix(name, "/") {
				n += count(path + name)
			} else {
				n++
			}
		}
		return n
	}
	// The leases are listed by mount, since the default policy's rule for the top of that tree hides it from all but root.
	const leases = "sys/leases/lookup/"
	census := Census{count("identity/entity/id/"), count("auth/token/accessors/"), count(leases + "auth/")}
	mounts, err := admin.Sys().ListMounts()
	must(t, err)
	for mount := range mounts {
		census.Leases += count(leases + mount)
	}
	return census
}
