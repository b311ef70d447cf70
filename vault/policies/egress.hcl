# The gateways of the sandboxes of tenant {{.Tenant}}. They read secrets by name and list nothing.
path "{{.KV}}/data/yurt/{{.Tenant}}/*" {
  capabilities = ["read"]
}

# A short-lived CA that can sign only leaves, for ending a guest's TLS.
path "yurt-ca/{{.Tenant}}/root/sign-intermediate" {
  capabilities        = ["update"]
  required_parameters = ["ttl", "max_path_length"]
  allowed_parameters = {
    csr                  = []
    common_name          = []
    exclude_cn_from_sans = []
    ttl                  = ["{{.IntermediateTTL}}"]
    not_before_duration  = ["1h"]
    max_path_length      = ["0"]
  }
}

# A node keeps its token on disk only encrypted, to revoke it after a restart. This takes the place
# of auth/token/revoke-accessor, which would reach the tokens of others.
path "yurt-transit/encrypt/sessions.{{.Tenant}}" {
  capabilities = ["update"]
}

path "yurt-transit/decrypt/sessions.{{.Tenant}}" {
  capabilities = ["update"]
}

path "sys/leases/renew" {
  capabilities = ["update"]
}

path "auth/token/lookup-self" {
  capabilities = ["read"]
}

path "auth/token/renew-self" {
  capabilities = ["update"]
}

path "auth/token/revoke-self" {
  capabilities = ["update"]
}
