package e2e

import (
	"archive/tar"
	"fmt"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// imageTask is the smallest task that runs an image.
func imageTask(reference, more string) string {
	return fmt.Sprintf("config {\n image = %q\n disk_mb = 64\n %s\n}\nresources {\n cpu = 100\n memory = 192\n}\n", reference, more)
}

func (j *plainJob) expectOutput(t *testing.T, want string) {
	t.Helper()
	if exit := j.termination(t); exit.ExitCode != 0 {
		t.Fatalf("the task ended with %d: %s", exit.ExitCode, j.awaitLog(t, "stderr", ""))
	}
	if got := j.awaitLog(t, "stdout", "\n"); got != want+"\n" {
		t.Errorf("got %q\nwant %q", got, want+"\n")
	}
}

func TestImageRunsFromAJob(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	registry := serveRegistry(t, "jobs.image.test", "", "")
	reference := registry.Push(t, "layered:1", layeredImage(t))
	runJob(t, s, "image-layered", "", imageTask(reference, "")).expectOutput(t, layeredOutput)

	// A job's arguments follow the entrypoint, and its user and variables win over the image's.
	task := imageTask(reference, `args = ["echo $(id -G) $GREETING; grep -c localhost /etc/hosts"]`) + "user = \"7:2345\"\nenv {\n GREETING = \"job\"\n}"
	runJob(t, s, "image-overridden", "", task).expectOutput(t, "2345 job\n2")
	if pulls := registry.ManifestPulls.Load(); pulls != 1 {
		t.Errorf("two starts fetched the manifest %d times", pulls)
	}
}

func TestImageWithALoginFromVault(t *testing.T) {
	t.Parallel()
	const (
		password = "registry-password-4f1c"
		identity = "identity {\n name = \"yurt_egress\"\n aud = [\"yurt-egress\"]\n ttl = \"1h\"\n file = true\n}"
	)
	s := stack.Shared(t)
	registry := serveRegistry(t, "private.image.test", "bot", password)
	reference := registry.Push(t, "musl", muslImage(t))
	if result := s.RunInput(t, strings.NewReader(password), "yurt", "secret", "put", "registry", "--host", registry.Host, "--username", "bot"); result.Code != 0 {
		t.Fatal(result)
	}
	runJob(t, s, "image-login", "", imageTask(reference, `image_secret = "registry"`)+identity).expectOutput(t, "hello from musl")

	// The node has the image by now, and that is no right to it.
	history := taskHistory(runJob(t, s, "image-no-login", "", imageTask(reference, "")).await(t, "dead"))
	if !strings.Contains(history, "Driver Failure") || !strings.Contains(history, "login") {
		t.Errorf("without a login:\n%s", history)
	}
}

func TestImageWithNoShellAndBrokenFiles(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	config := v1.Config{User: "65532", WorkingDir: "/work", Entrypoint: []string{"/app/busybox"}, Cmd: []string{"sleep", "600"}}
	reference := serveRegistry(t, "bare.image.test", "", "").Push(t, "bare", imageOf(t, config, []layerEntry{
		hostFile(t, "app/busybox", hostProgram(t, "busybox")),
		linkEntry(tar.TypeSymlink, "etc/resolv.conf", "../run/systemd/resolv.conf"),
		linkEntry(tar.TypeSymlink, "run", "var/run"),
		textEntry("etc/hosts", 0o644, "172.17.0.2\tbuildkitsandbox\n"),
		textEntry("proc", 0o644, ""),
	}))
	job := runJob(t, s, "image-bare", "", imageTask(reference, ""))
	job.await(t, "running")
	for command, want := range map[string]string{
		"stat -c %a:%u . /tmp":           "755:65532\n1777:0\n",
		"cat /etc/resolv.conf":           "nameserver 192.0.0.1\n",
		"grep -c ^1[27][27]. /etc/hosts": "2\n",
	} {
		if got := job.exec(t, append([]string{"/app/busybox"}, strings.Fields(command)...)...); got.Stdout != want {
			t.Errorf("%s: %s\nwant %q", command, got, want)
		}
	}
	if got := job.exec(t, "/bin/bash", "-l", "-c", "true"); got.Code != 127 {
		t.Errorf("asking for a shell: %s", got)
	}
}
