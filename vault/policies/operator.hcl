# Whoever runs `yurt tenant create` and `yurt doctor`. It writes policies and the roles that
# carry them, and so could widen its own rights: give it to administrators only.
path "sys/mounts" {
  capabilities = ["read"]
}

path "sys/auth" {
  capabilities = ["read"]
}

path "sys/mounts/yurt-ca/*" {
  capabilities = ["create", "read", "update"]
}

path "sys/policies/acl/yurt-*" {
  capabilities = ["create", "read", "update"]
}

path "auth/{{.JWT}}/config" {
  capabilities = ["read"]
}

path "auth/{{.JWT}}/role/yurt-*" {
  capabilities = ["create", "read", "update"]
}

path "yurt-transit/keys/+" {
  capabilities = ["create", "read", "update"]
}

path "yurt-ca/+/issuers/*" {
  capabilities = ["list"]
}

path "yurt-ca/+/config/auto-tidy" {
  capabilities = ["update"]
}

path "yurt-ca/+/root/generate/internal" {
  capabilities = ["update"]
}

path "{{.PKI}}/issuers/*" {
  capabilities = ["list"]
}

path "{{.PKI}}/roles/*" {
  capabilities = ["list", "read"]
}

path "{{.StoreKeys}}" {
  capabilities = ["create", "read", "update"]
}
