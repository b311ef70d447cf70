# yurt's API. It writes secrets and sees their metadata, and it cannot read a value.
path "{{.KV}}/data/yurt/*" {
  capabilities = ["create", "update"]
}

path "{{.KV}}/metadata/yurt/*" {
  capabilities = ["read", "list", "update", "delete"]
}

# The names of an entry's fields, by which it knows a secret that it left half written.
path "{{.KV}}/subkeys/yurt/*" {
  capabilities = ["read"]
}

# Sandboxes' access tokens are derived from an HMAC under their tenant's key.
path "yurt-transit/hmac/tokens.*" {
  capabilities = ["update"]
}

# Its own certificate for the link to the nodes.
path "{{.APILink}}" {
  capabilities = ["update"]
}

path "{{.StoreKeys}}" {
  capabilities = ["read"]
}

path "auth/token/renew-self" {
  capabilities = ["update"]
}
