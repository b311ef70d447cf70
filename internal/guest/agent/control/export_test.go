package control

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// exported returns a line for each entry of the overlay's export, and their headers by name.
func exported(t *testing.T, o overlay, own *OwnFiles) (lines []string, headers map[string]*tar.Header) {
	t.Helper()
	var buffer bytes.Buffer
	check(t, writeChanges(&buffer, o, own))
	headers = map[string]*tar.Header{}
	for archive := tar.NewReader(&buffer); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return lines, headers
		}
		check(t, err)
		content, err := io.ReadAll(archive)
		check(t, err)
		arrow := map[byte]string{tar.TypeSymlink: "-> ", tar.TypeLink: "= "}[header.Typeflag]
		lines, headers[header.Name] = append(lines, strings.TrimSpace(header.Name+" "+arrow+header.Linkname+string(content))), header
	}
}

func TestExportHasEveryDifferenceFromTheRoot(t *testing.T) {
	o, sh := mountOverlay(t, layered+`
		mkdir -p lower/moved lower/remade lower/linked lower/mode lower/same/deep
		for f in moved/b remade/c linked/d filed; do echo old > lower/$f; done
		echo pair > top/pair1; ln top/pair1 top/pair2`)
	sh(`cd merged; rm -r d/brief remade linked filed; mkdir remade filed; mv moved here; ln -s d linked; chmod 700 mode
		touch same/deep/brief; rm same/deep/brief; mkfifo pipe
		echo new > tool; ln tool remade/tool; chown 12:34 tool; chmod 4711 tool; touch -d @1000000000.5 tool`)
	const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	check(t, unix.Setxattr(o.merged+"/tool", "security.capability", []byte(netRaw), 0))
	check(t, unix.Mknod(o.merged+"/socket", unix.S_IFSOCK|0o600, 0))

	lines, headers := exported(t, o, NewOwnFiles(nil))
	same(t, lines, "d/", "d/added top", "d/edited top", "d/.wh.removed", "filed/", ".wh.gone", "here/", "here/b old", "linked -> d",
		"mode/", ".wh.moved", "opaque/", "opaque/.wh.hidden", "opaque/shown top", "pair1 pair", "pair2 = pair1", "pipe",
		"remade/", "remade/.wh.c", "remade/tool new", "tool = remade/tool")
	tool := headers["remade/tool"]
	if tool.Mode != 0o4711 || tool.Uid != 12 || tool.Gid != 34 || !tool.ModTime.Equal(time.Unix(1e9, 5e8)) ||
		tool.PAXRecords["SCHILY.xattr.security.capability"] != netRaw || headers["mode/"].Mode != 0o700 {
		t.Errorf("got %+v and %+v", tool, headers["mode/"])
	}

	sh(`touch merged/d/.wh.kept`)
	if err := writeChanges(io.Discard, o, NewOwnFiles(nil)); err == nil || !strings.Contains(err.Error(), "/d/.wh.kept") {
		t.Errorf("a name that would delete a file gave %v", err)
	}
}

func TestExportLeavesOutWhatTheAgentWrote(t *testing.T) {
	o, sh := mountOverlay(t, `mkdir -p lower/etc/ssl/certs top/etc; cd lower/etc
		echo theirs | tee hosts hostname built environment removed >/dev/null
		echo public > bundle; ln -s bundle link; ln -s nowhere resolv.conf
		echo user > ../../top/etc/built; mknod ../../top/etc/removed c 0 0`)
	// The agent's root is the overlay's. Here its files lie below o.merged, and so must those of the layers.
	var changes []*os.File
	for i, layer := range o.changes {
		view := fmt.Sprint(t.TempDir(), "/", i)
		sh(fmt.Sprintf("mkdir -p $(dirname %[1]s%[2]s); ln -s %[3]s %[1]s%[2]s", view, o.merged, layer))
		dir, err := os.Open(view)
		check(t, err)
		defer dir.Close()
		changes = append(changes, dir)
	}
	own, etc := NewOwnFiles(changes), o.merged+"/etc/"
	write := func(name string) {
		check(t, errors.Join(
			own.Replace(etc+"hostname", 0o644, name), own.Replace(etc+"machine-id", 0o444, name),
			own.Lead(etc+"hosts", name, "local\n"), own.Lead(etc+"resolv.conf", name), own.Lead(etc+"built", name),
			own.Add(etc+"link", name), own.Add(etc+"environment", name), own.Add(etc+"removed", name),
		))
	}
	export := func() []string {
		inside := &OwnFiles{seed: own.seed, files: map[string]*ownFile{}}
		for path, file := range own.files {
			inside.files[strings.TrimPrefix(path, o.merged)] = file
		}
		lines, _ := exported(t, o, inside)
		return lines
	}

	write("parent\n")
	sh(`cd merged/etc; test "$(cat hosts resolv.conf built bundle | xargs)" = "parent local parent parent user parent public"`)
	same(t, export(), "etc/", "etc/built user", "etc/.wh.removed")

	sh(`cd merged/etc; echo not-local >> hosts; echo more >> bundle; chmod 600 environment
		cd ssl/certs; ln -s ` + CAFile + ` yurt.pem; ln -s yurt.pem 1234.0; ln -s /other.crt other.pem`)
	write("fork\n")
	sh(`cd merged/etc; test "$(cat hosts hostname | xargs)" = "fork local not-local fork"`)
	same(t, export(), "etc/", "etc/built user", "etc/bundle public\nmore", "etc/environment theirs", "etc/hosts not-local",
		"etc/.wh.removed", "etc/ssl/", "etc/ssl/certs/", "etc/ssl/certs/other.pem -> /other.crt")
}
