package vault

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"strings"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// The two settings that say where a tenant's key is. One that is not set means the key that was made with the tenant.
const (
	currentKey = "current"
	// previousKey opens the data keys that have not been rewrapped since the tenant changed keys.
	previousKey = "previous"
)

// keyLocation is a Transit key, in the operator's Vault or in the tenant's own.
type keyLocation struct {
	authRole
	mount, key string
}

// name tells one key from another, whatever the way to log in. It is stored, so its form must not change.
func (l keyLocation) name() string {
	name := path.Join(l.namespace, l.mount, "keys", l.key)
	if l.address == "" {
		return name
	}
	return strings.TrimRight(l.address, "/") + "/" + name
}

// authRole is a role of a JWT auth method in some Vault. The address is empty for the operator's Vault.
type authRole struct {
	address, caCert, namespace string
	jwtMount, role             string
}

func (k *Keys) operatorLogin() authRole {
	return authRole{jwtMount: k.node.jwtMount, role: snapshotsRole(k.tenant)}
}

// locate reads one of the settings.
func (k *Keys) locate(ctx context.Context, setting string) (keyLocation, error) {
	place := entry{k.node.kvMount, "yurt-keys/" + k.tenant + "/" + setting}
	reply, err := k.call(ctx, k.operatorLogin(), func(vault *api.Logical) (*api.Secret, error) {
		return vault.ReadWithContext(ctx, place.data())
	})
	if err != nil {
		return keyLocation{}, outage(err, "find the tenant's key")
	}
	var fields object
	if reply != nil {
		fields, _ = reply.Data["data"].(object)
	}
	location, err := k.parseLocation(fields)
	if err != nil {
		return keyLocation{}, fault.New(fault.Unavailable, "the setting %s/%s in Vault is wrong: %v", place.mount, place.key, err)
	}
	return location, nil
}

func (k *Keys) parseLocation(fields object) (keyLocation, error) {
	var l keyLocation
	known := map[string]*string{
		"address": &l.address, "ca_cert": &l.caCert, "namespace": &l.namespace,
		"jwt_mount": &l.jwtMount, "role": &l.role, "mount": &l.mount, "key": &l.key,
	}
	for name, value := range fields {
		text, _ := value.(string)
		if known[name] == nil || text == "" {
			return l, fmt.Errorf("it has %q; it takes key, address, ca_cert, namespace, jwt_mount, role and mount, each with some text", name)
		}
		*known[name] = text
	}
	if l.address == "" {
		own := snapshotKey(k.tenant)
		if l != (keyLocation{key: l.key}) || !strings.HasPrefix(cmp.Or(l.key, own)+".", own+".") {
			return l, fmt.Errorf("without an address it takes only a key, named %s or %[1]s.NAME", own)
		}
		l = keyLocation{k.operatorLogin(), transitMount, cmp.Or(l.key, own)}
	} else if !isPrivateChannel(l.address) {
		return l, fmt.Errorf("the address must start with https://, since data keys travel to it")
	}
	l.jwtMount, l.role = cmp.Or(strings.Trim(l.jwtMount, "/"), "jwt-nomad"), cmp.Or(l.role, "yurt-snapshots")
	l.mount = cmp.Or(strings.Trim(l.mount, "/"), "transit")
	return l, checkName("key name", l.key)
}

func isPrivateChannel(address string) bool {
	u, err := url.Parse(address)
	if err != nil {
		return false
	}
	host, _ := netip.ParseAddr(u.Hostname())
	return u.Scheme == "https" || u.Scheme == "http" && host.IsLoopback()
}

// clientFor shares connections among all the allocations that use a Vault.
func (n *Node) clientFor(auth authRole) (*api.Client, error) {
	if auth.address == "" {
		return n.client, nil
	}
	cfg := Config{Address: auth.address, Namespace: auth.namespace, caPEM: auth.caCert, ofTenant: true}
	if known, ok := n.tenantVaults.Load(cfg); ok {
		return known.(*api.Client), nil
	}
	client, _, err := cfg.connect()
	if err != nil {
		return nil, fault.New(fault.Unavailable, "the setting that names the tenant's own Vault is wrong: %v", err)
	}
	n.tenantVaults.Store(cfg, client)
	return client, nil
}
