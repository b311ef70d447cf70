# yurt's part of a Nomad client's configuration. The label is the file's name in plugin_dir.
plugin "nomad-driver-yurt" {
  config {
    system_namespace = {{quote .Namespace}}

    # The job yurt-node brings the certificate, and the address that the API dials.
    endpoint {
      listen = ":{{.NodePort}}"
    }

    telemetry {
      listen = ":{{.MetricsPort}}"
    }

    vault {
      address   = {{quote .VaultAddress}}
{{- with .VaultCAFile}}
      ca_file   = {{quote .}}
{{- end}}
{{- with .VaultNamespace}}
      namespace = {{quote .}}
{{- end}}
      jwt_mount = {{quote .JWTMount}}
      kv_mount  = {{quote .KVMount}}
      pki_mount = {{quote .PKIMount}}
    }

    snapshots {
      store = {{quote .Store}}
    }
  }
}
