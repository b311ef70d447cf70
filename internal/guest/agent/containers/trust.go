package containers

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/control"
)

// trustDir is where a container finds the CA. Its /dev is in memory, so nothing of this gets into an image's layer,
// and the container's own bundle stays a file that its package manager can replace.
const trustDir = "/dev/.yurt-trust"

// trustSource is the directory in a container's bundle that is mounted there.
const trustSource = "yurt-trust"

const (
	caFile     = "ca.crt"
	bundleFile = "ca-certificates.crt"
	aptFile    = "apt.conf"
	wgetFile   = "wgetrc"
)

// trustEnv points programs to the files in trustDir.
var trustEnv = [][2]string{
	{"SSL_CERT_FILE", bundleFile}, {"REQUESTS_CA_BUNDLE", bundleFile}, {"CURL_CA_BUNDLE", bundleFile}, {"GIT_SSL_CAINFO", bundleFile},
	{"NODE_EXTRA_CA_CERTS", caFile}, {"APT_CONFIG", aptFile}, {"SYSTEM_WGETRC", wgetFile},
}

// object is part of an OCI runtime configuration. What is not changed keeps its very text.
type object map[string]json.RawMessage

// edit changes the value of a key, which may be missing.
func edit[T any](o object, key string, change func(*T) error) (err error) {
	var value T
	if text, ok := o[key]; ok {
		err = json.Unmarshal(text, &value)
	}
	if err == nil {
		err = change(&value)
	}
	if err == nil {
		o[key], err = json.Marshal(value)
	}
	return err
}

// editFile does nothing in a guest that has no CA.
func editFile(path string, change func(o object, ca []byte) error) error {
	ca, _ := os.ReadFile(control.CAFile)
	if len(ca) == 0 {
		return nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var o object
	if err := json.Unmarshal(text, &o); err != nil {
		return err
	}
	if err := change(o, ca); err != nil {
		return err
	}
	if text, err = json.Marshal(o); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

// addEnv leaves the variables that the image or the user has set.
func addEnv(process object) error {
	return edit(process, "env", func(env *[]string) error {
		for _, v := range trustEnv {
			if !slices.ContainsFunc(*env, func(entry string) bool { return strings.HasPrefix(entry, v[0]+"=") }) {
				*env = append(*env, v[0]+"="+trustDir+"/"+v[1])
			}
		}
		return nil
	})
}

// trustInProcess is for a process that joins a container, as with `docker exec`.
// containerd runs runc in the container's bundle, which tells whether the container has the files.
func trustInProcess(path string) error {
	if _, err := os.Stat(trustSource); err != nil {
		return nil
	}
	return editFile(path, func(process object, _ []byte) error { return addEnv(process) })
}

// trustInContainer keeps its files in the container's bundle, which the engine removes with the container.
func trustInContainer(bundle string) error {
	bundle, err := filepath.Abs(bundle)
	if err != nil {
		return err
	}
	return editFile(filepath.Join(bundle, "config.json"), func(config object, ca []byte) error {
		var root struct{ Path string }
		if err := json.Unmarshal(config["root"], &root); err != nil {
			return err
		}
		if !filepath.IsAbs(root.Path) {
			root.Path = filepath.Join(bundle, root.Path)
		}
		source := filepath.Join(bundle, trustSource)
		return errors.Join(
			writeTrust(source, root.Path, ca),
			edit(config, "process", func(process *object) error { return addEnv(*process) }),
			edit(config, "mounts", func(mounts *[]any) error {
				*mounts = append(*mounts, map[string]any{"destination": trustDir, "type": "bind", "source": source, "options": []string{"bind", "ro"}})
				return nil
			}),
		)
	})
}

// writeTrust adds the CA to those that the container trusts or, if it has none yet, to the guest's.
func writeTrust(dir, root string, ca []byte) error {
	trusted := readBundle(root)
	if len(trusted) == 0 {
		trusted = readBundle("/")
	}
	const bundle = trustDir + "/" + bundleFile
	err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755))
	for name, content := range map[string][]byte{
		caFile:     ca,
		bundleFile: slices.Concat(ca, trusted),
		aptFile:    []byte(`Acquire::https::CAInfo "` + bundle + "\";\n"),
		wgetFile:   slices.Concat([]byte("ca_certificate = "+bundle+"\n"), readIn(root, "/etc/wgetrc")),
	} {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.WriteFile(path, content, 0o644), os.Chmod(path, 0o644))
	}
	return err
}

func readBundle(root string) []byte {
	for _, file := range control.BundleFiles {
		if content := readIn(root, file); len(content) > 0 {
			return content
		}
	}
	return nil
}

// maxFile is many times the size of any system's bundle.
const maxFile = 8 << 20

// readIn follows links as the container would. It returns nothing for what is missing, or is no plain file.
func readIn(root, name string) []byte {
	dir, err := os.Open(root)
	if err != nil {
		return nil
	}
	defer dir.Close()
	fd, err := unix.Openat2(int(dir.Fd()), name, &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	content, _ := io.ReadAll(io.LimitReader(file, maxFile))
	return content
}
