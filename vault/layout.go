package vault

import (
	"cmp"
	"path"
	"regexp"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

const (
	transitMount = "yurt-transit"
	linkMount    = "yurt-link"
	apiPolicy    = "yurt-api"
	nodePolicy   = "yurt-node"

	// OperatorPolicy allows setting tenants up, and checking an installation.
	OperatorPolicy = "yurt-operator"
)

// layout names the places in Vault that operators choose. The files in policies/ mirror it.
type layout struct {
	jwtMount, kvMount, pkiMount string
}

// entry is the place of one KV entry, or of a folder of them.
type entry struct{ mount, key string }

func (e entry) data() string            { return path.Join(e.mount, "data", e.key) }
func (e entry) metadata() string        { return path.Join(e.mount, "metadata", e.key) }
func (e entry) subkeys() string         { return path.Join(e.mount, "subkeys", e.key) }
func (e entry) child(name string) entry { return entry{e.mount, e.key + "/" + name} }

func (l layout) secrets(tenant string) entry {
	return entry{l.kvMount, "yurt/" + tenant + "/secrets"}
}

func (l layout) keySecrets(tenant, keyID string) entry {
	return entry{l.kvMount, "yurt/" + tenant + "/keys/" + keyID}
}

func (l layout) headerSets(tenant string) entry {
	return entry{l.kvMount, "yurt/" + tenant + "/headers"}
}

func caMount(tenant string) string      { return "yurt-ca/" + tenant }
func egressRole(tenant string) string   { return "yurt-egress-" + tenant }
func offersPolicy(tenant string) string { return "yurt-offers-" + tenant }
func tokenKey(tenant string) string     { return "tokens." + tenant }
func sessionKey(tenant string) string   { return "sessions." + tenant }

var (
	// Vault lower-cases the names of policies and roles, so "A" and "a" would share their rights.
	tenantPattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,126}[a-z0-9])?$`)
	namePattern   = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$`)
)

func checkTenant(tenant string) error {
	if !tenantPattern.MatchString(tenant) {
		return fault.New(fault.Invalid, "the namespace %q cannot be a tenant in Vault: use lower-case letters, digits and inner dashes", tenant)
	}
	return nil
}

// checkName makes sure that a name is one segment of a path, and so cannot lead elsewhere.
func checkName(kind, name string) error {
	if !namePattern.MatchString(name) {
		return fault.New(fault.Invalid, "%q is not a valid %s: use up to 128 letters, digits, '_', '-' and '.', and start with neither '-' nor '.'", name, kind)
	}
	return nil
}

func (l layout) secret(tenant, name string) (entry, error) {
	return l.secrets(tenant).child(name), cmp.Or(checkTenant(tenant), checkName("secret name", name))
}

func (l layout) headerSet(tenant, id string) (entry, error) {
	return l.headerSets(tenant).child(id), cmp.Or(checkTenant(tenant), checkName("header set id", id))
}
