# A job that was there before yurt, and reads Vault through the auth method that yurt reuses.
job "billing" {
  group "billing" {
    task "billing" {
      driver = "raw_exec"

      config {
        command = "/bin/sleep"
        args    = ["infinity"]
      }

      vault {}

      template {
        destination = "local/password"
        data        = "{{ with secret \"secret/data/billing\" }}{{ .Data.data.password }}{{ end }}"
      }
    }
  }
}
