//go:build linux

// Package scripts tests the set-up scripts' downloads against a release server on loopback.
package scripts

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

const program = "#!/bin/sh\necho installed\n"

// release is one download, laid out as its publisher does.
type release struct {
	name, call, installs string
	path, sumsPath       string
	archive              []byte
	sums                 func(digest string) string
}

func releases(t *testing.T) []release {
	machine := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	nomad, firecracker, golang := "nomad_9.9.9_linux_"+runtime.GOARCH+".zip", "firecracker-v9-"+machine+".tgz", "go9.linux-"+runtime.GOARCH+".tar.gz"
	return []release{{
		name: "HashiCorp", call: "setup_hashicorp nomad 9.9.9", installs: "bin/nomad",
		path: "/nomad/9.9.9/" + nomad, sumsPath: "/nomad/9.9.9/nomad_9.9.9_SHA256SUMS", archive: zipOf(t, "nomad"),
		sums: func(digest string) string {
			return strings.Repeat("0", 64) + "  nomad_9.9.9_darwin_arm64.zip\n" + digest + "  " + nomad + "\n"
		},
	}, {
		name: "Firecracker", call: "FIRECRACKER_VERSION=v9; setup_firecracker", installs: "bin/jailer",
		path: "/v9/" + firecracker, sumsPath: "/v9/" + firecracker + ".sha256.txt",
		archive: tgzOf(t, "release-v9-"+machine+"/firecracker-v9-"+machine, "release-v9-"+machine+"/jailer-v9-"+machine),
		sums:    func(digest string) string { return digest + "  " + firecracker + "\n" },
	}, {
		name: "Go", call: "GO_VERSION=9; setup_go", installs: "go/bin/go",
		path: "/" + golang, sumsPath: "/" + golang + ".sha256", archive: tgzOf(t, "go/bin/go"),
		sums: func(digest string) string { return digest },
	}}
}

func TestDownloads(t *testing.T) {
	for _, r := range releases(t) {
		for _, c := range []struct{ name, sums, refusal string }{
			{"intact", r.sums(fmt.Sprintf("%x", sha256.Sum256(r.archive))), ""},
			{"altered", r.sums(fmt.Sprintf("%x", sha256.Sum256(nil))), "nothing was installed"},
			{"unlisted", "<html>a captive portal</html>", "has no checksum"},
		} {
			t.Run(r.name+"/"+c.name, func(t *testing.T) {
				cache := filepath.Join(t.TempDir(), "a cache")
				output, err := install(t, r, c.sums, cache)
				ran, _ := exec.Command(filepath.Join(cache, r.installs)).Output()
				if installed := string(ran) == "installed\n"; installed != (c.refusal == "") || installed != (err == nil) {
					t.Errorf("installed: %t, error: %v", installed, err)
				}
				if !strings.Contains(output, "Downloading http") || !strings.Contains(output, c.refusal) {
					t.Errorf("want an announcement and %q in: %s", c.refusal, output)
				}
			})
		}
	}
}

// install runs one function of the script as on a machine that has only curl and unzip.
func install(t *testing.T, r release, sums, cache string) (string, error) {
	for _, tool := range []string{"curl", "unzip"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skipf("the script needs %s", tool)
		}
	}
	mux := http.NewServeMux()
	mux.HandleFunc(r.path, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(r.archive) })
	mux.HandleFunc(r.sumsPath, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, sums) })
	server := httptest.NewServer(mux)
	defer server.Close()
	cmd := exec.Command("bash", "-c", `. ./setup; CACHE=$1; have() { [[ $1 = curl || $1 = unzip ]]; }; `+r.call, "bash", cache)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GO_RELEASES=" + server.URL, "HASHICORP_RELEASES=" + server.URL, "FIRECRACKER_RELEASES=" + server.URL}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func zipOf(t *testing.T, name string) []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	header := &zip.FileHeader{Name: name}
	header.SetMode(0o755)
	file, err := w.CreateHeader(header)
	if err != nil {
		t.Fatal(err)
	}
	_, err = file.Write([]byte(program))
	if err := errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

func tgzOf(t *testing.T, names ...string) []byte {
	var archive bytes.Buffer
	compressed := gzip.NewWriter(&archive)
	w := tar.NewWriter(compressed)
	for _, name := range names {
		headerErr := w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(program))})
		if _, err := w.Write([]byte(program)); headerErr != nil || err != nil {
			t.Fatal(headerErr, err)
		}
	}
	if err := errors.Join(w.Close(), compressed.Close()); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}
