# The user of `yurt dev`, who may mount and configure any engine. This cannot make a root token.
path "*" {
  capabilities = ["create", "read", "update", "patch", "delete", "list"]
}

path "sys/auth/*" {
  capabilities = ["create", "read", "update", "delete", "sudo"]
}

path "sys/audit*" {
  capabilities = ["create", "read", "update", "delete", "sudo"]
}

path "sys/leases/*" {
  capabilities = ["read", "update", "list", "sudo"]
}

path "auth/token/*" {
  capabilities = ["create", "read", "update", "list", "sudo"]
}

path "sys/seal" {
  capabilities = ["update", "sudo"]
}
