package template

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

const dockerTemplate = spec.DockerTemplate

// dockerPackages go onto a copy of base's disk.
var dockerPackages = []string{"docker.io", "docker-cli", "docker-buildx", "docker-compose"}

// joinDockerGroup follows extendScript, and lets the default user reach the daemon.
const joinDockerGroup = `
mount -o loop,noinit_itable "$disk" root
chroot root usermod --append --groups docker user
umount root`

// startDocker also runs on files that earlier daemons have left, whose process ids may be in use again.
// dockerd would start containerd itself, but gives it only 15 seconds, which a guest on a busy host can miss.
// A template that is built on this one may have gained systemd, which has units for both.
const startDocker = `[ ! -d /run/systemd/system ] || exec systemctl start docker
rm -f /run/docker.pid /run/containerd/containerd.sock
containerd >/var/log/containerd.log 2>&1 &
while [ ! -S /run/containerd/containerd.sock ] && kill -0 $!; do sleep 0.2; done
dockerd >/var/log/docker.log 2>&1 || { tail -n 5 /var/log/docker.log; exit 1; }`

var dockerSettings = guest.Settings{
	Start: []string{"sudo", "sh", "-c", startDocker},
	Ready: []string{"curl", "-fsS", "--unix-socket", "/run/docker.sock", "http://docker/_ping"},
}

func (s *Store) buildDocker(ctx context.Context, out, scratch string, progress func(string)) error {
	base, err := s.image(ctx, "base", progress)
	if err != nil {
		return err
	}
	return runSteps(ctx, progress, step{"installing Docker", func() error {
		if err := writeAptSettings(ctx, scratch); err != nil {
			return err
		}
		return deriveImage(ctx, base, out, scratch, extendScript+joinDockerGroup, dockerPackages...)
	}})
}
