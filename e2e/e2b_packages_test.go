package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/fstest"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func TestE2BPackageManagers(t *testing.T) {
	t.Parallel()
	const host, wheel = "index.e2b.example", "greeter-1.0-py3-none-any.whl"
	const manifest = `"name": "greeter-js", "version": "1.0.0", "bin": {"greeter-js": "cli.js"}`
	s := e2bStack(t)

	var zipped, tarred bytes.Buffer
	zipWriter := zip.NewWriter(&zipped)
	gzipWriter := gzip.NewWriter(&tarred)
	tarWriter := tar.NewWriter(gzipWriter)
	err := errors.Join(
		zipWriter.AddFS(packageFiles(map[string]string{
			"greeter.py":                             "def main(): print('hello')\nif __name__ == '__main__': main()\n",
			"greeter-1.0.dist-info/METADATA":         "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n",
			"greeter-1.0.dist-info/WHEEL":            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"greeter-1.0.dist-info/entry_points.txt": "[console_scripts]\ngreeter = greeter:main\n",
			"greeter-1.0.dist-info/RECORD":           "",
		})), zipWriter.Close(),
		tarWriter.AddFS(packageFiles(map[string]string{
			"package/package.json": "{" + manifest + "}",
			"package/cli.js":       "#!/usr/bin/env node\nconsole.log('hello')\n",
		})), tarWriter.Close(), gzipWriter.Close(),
	)
	if err != nil {
		t.Fatal(err)
	}
	index := http.FileServerFS(packageFiles(map[string]string{
		"simple/greeter/index.html": fmt.Sprintf(`<!DOCTYPE html><a href="/%s">%[1]s</a>`, wheel),
		wheel:                       zipped.String(),
		"npm/greeter-js": fmt.Sprintf(`{"name": "greeter-js", "dist-tags": {"latest": "1.0.0"},
			"versions": {"1.0.0": {%s, "dist": {"tarball": "https://%s/npm/greeter.tgz"}}}}`, manifest, host),
		"npm/greeter.tgz": tarred.String(),
	}))
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer index" {
			http.Error(w, "no credential", http.StatusForbidden)
			return
		}
		index.ServeHTTP(w, r)
	}), host)

	pytest(t, "newest", append(s.Environ(), "INDEX_HOST="+host), "test_packages.py")
}

func packageFiles(contents map[string]string) fstest.MapFS {
	files := fstest.MapFS{}
	for name, content := range contents {
		files[name] = &fstest.MapFile{Data: []byte(content), Mode: 0o755}
	}
	return files
}
