client {
  enabled                 = true
  servers                 = ["$SERVER"]
  alloc_dir               = "$DIR/alloc-$NUMBER"
  network_interface       = "$NAME"
  gc_disk_usage_threshold = 99

  # In place of the machine's own /usr, which is large.
  chroot_env {
    "$DIR/prefix/bin" = "/usr/local/bin"
  }

  options = {
    "driver.allowlist"     = "yurt,exec,raw_exec"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul"
  }
}

vault {
  enabled = true
  address = "https://$SERVER:8200"
  ca_file = "$DIR/vault-ca.pem"
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}
