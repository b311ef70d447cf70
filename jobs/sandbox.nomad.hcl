# One command in a microVM, as an ordinary Nomad job. See docs/reference/jobs.md.
#
#   nomad job run jobs/sandbox.nomad.hcl
#   nomad alloc logs -job yurt-sandbox

job "yurt-sandbox" {
  type = "batch"

  group "sandbox" {
    # Untrusted code that failed once is not run again.
    restart {
      attempts = 0
      mode     = "fail"
    }

    reschedule {
      attempts  = 0
      unlimited = false
    }

    task "vm" {
      driver = "yurt"

      config {
        template = "base"
        command  = "/bin/bash"
        args     = ["/local/hello.sh"]

        # The guest reaches what is listed here, and nothing else.
        egress {
          allow = ["pypi"]
        }
      }

      env {
        GREETING = "Hello"
      }

      # What Nomad puts in local/ is /local in the guest.
      template {
        destination = "local/hello.sh"
        data        = <<-EOT
          echo "$GREETING from microVM $(hostname), on Linux $(uname -r)"
          echo "with $(nproc) vCPU and $(free -m | awk '/Mem/ { print $2 }') MiB of memory"
        EOT
      }

      # The guest gets one vCPU for each core's worth of MHz, and the memory less 64 MiB and 8 MiB of each further GiB.
      resources {
        cpu    = 500
        memory = 512
      }
    }
  }
}
