//go:build linux

// Package buckettest runs a real S3 server for tests.
package buckettest

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/yurt-sandbox/yurt/internal/needs"
)

// Server is SeaweedFS on loopback, with one bucket and one pair of keys. It ends with the test.
type Server struct {
	// Endpoint is its URL, and Bucket is empty at first.
	Endpoint, Bucket string
	KeyID, Key       string
}

// URL is the location of a store under a prefix of the bucket.
func (s *Server) URL(prefix string) string {
	return fmt.Sprintf("s3://%s/%s?endpoint=%s", s.Bucket, prefix, s.Endpoint)
}

// Start skips the test under -short, or if weed is not on PATH. Writes may wait until the server is 15 seconds old, so start it early.
func Start(t testing.TB) *Server {
	t.Helper()
	weed := needs.Server(t, "weed")
	s, dir := &Server{Bucket: "snapshots", KeyID: "test", Key: rand.Text()}, t.TempDir()
	identities := fmt.Sprintf(`{"identities": [{"name": "test", "actions": ["Admin"], "credentials": [{"accessKey": %q, "secretKey": %q}]}]}`, s.KeyID, s.Key)
	must(t, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600))
	log, err := os.Create(filepath.Join(dir, "log"))
	must(t, err)
	defer log.Close()

	cmd := exec.Command(weed, "-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=16", "-volume.minFreeSpace=0",
		"-filer.localSocket=filer.sock", "-s3", "-s3.config=s3.json", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock")
	ports := freePorts(t, 8)
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		cmd.Args = append(cmd.Args, fmt.Sprintf("-%s.port=%d", part, ports[2*i]), fmt.Sprintf("-%s.port.grpc=%d", part, ports[2*i+1]))
		// No flag moves this socket.
		t.Cleanup(func() { _ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, ports[2*i+1])) })
	}
	cmd.Dir, cmd.Env, cmd.Stderr = dir, []string{"HOME=" + dir}, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	s.Endpoint = fmt.Sprintf("http://127.0.0.1:%d", ports[0])
	if err := s.awaitBucket(t); err != nil {
		text, _ := os.ReadFile(log.Name())
		t.Fatalf("SeaweedFS takes no object: %v\n%s", err, text)
	}
	return s
}

func (s *Server) awaitBucket(t testing.TB) error {
	client, err := minio.New(strings.TrimPrefix(s.Endpoint, "http://"), &minio.Options{
		Creds: credentials.NewStaticV4(s.KeyID, s.Key, ""), Region: "us-east-1", MaxRetries: 1,
	})
	must(t, err)
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		_ = client.MakeBucket(t.Context(), s.Bucket, minio.MakeBucketOptions{}) // it may be there from the last try
		if _, err = client.PutObject(t.Context(), s.Bucket, "ready", strings.NewReader("?"), 1, minio.PutObjectOptions{}); err == nil {
			return client.RemoveObject(t.Context(), s.Bucket, "ready", minio.RemoveObjectOptions{})
		}
	}
	return err
}

func freePorts(t testing.TB, count int) (ports []int) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer listener.Close()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
