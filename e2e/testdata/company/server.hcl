server {
  enabled          = true
  bootstrap_expect = 1
  heartbeat_grace  = "5m"
}

vault {
  enabled = true

  default_identity {
    aud = ["vault.io"]
    ttl = "1h"
  }
}
