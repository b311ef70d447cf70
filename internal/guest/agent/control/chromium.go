package control

import (
	"cmp"
	"errors"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/nssdb"
)

const (
	// nssDir has a database of the agent's with the CA. Chromium reads neither the bundle nor a variable, and its headless shell no policy.
	nssDir = "/etc/yurt/nssdb"
	// nssModule, in a user's list of modules, has NSS open nssDir beside the user's own database.
	nssModule = "library=libsoftokn3.so\nname=yurt\nparameters=configdir=sql:" + nssDir + " flags=readOnly,noKeyDB,noModDB\n\n"
	// Every Chromium reads userNSSDir if it is there. Newer ones otherwise read newUserNSSDir.
	userNSSDir, newUserNSSDir = ".pki/nssdb", ".local/share/pki/nssdb"

	// noECH stops the decoy, for which the gateway would have to end TLS. A guest's DNS has no keys for real ECH.
	noECH = `{"EncryptedClientHelloEnabled": false}` + "\n"
	// policyFile sorts first, so that a user's own policy wins.
	policyFile = "policies/managed/00-yurt.json"
)

var chromiumConfigDirs = []string{"/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing"}

// trustInChromium does not fail, since a guest is of use without a browser.
func (s *service) trustInChromium(ca [][]byte) {
	database, err := nssdb.Encode(ca)
	if err == nil {
		err = s.system.Own.Replace(nssDir+"/cert9.db", 0o644, string(database))
	}
	if !s.chromiumIsSetUp {
		s.chromiumIsSetUp = true
		for _, dir := range chromiumConfigDirs {
			err = errors.Join(err, s.system.Own.Replace(filepath.Join(dir, policyFile), 0o644, noECH))
		}
		homes, _ := filepath.Glob("/home/*")
		homes = append(homes, "/etc/skel") // for the users to come
		for _, name := range []string{"root", ""} {
			if user, err := s.runner.LookupUser(name); err == nil && user.Home != "/" {
				homes = append(homes, user.Home)
			}
		}
		for _, home := range homes {
			err = errors.Join(err, addNSSModule(s.system.Own, home))
		}
	}
	if err != nil {
		slog.Warn("Chromium may not trust the CA", "error", err)
	}
}

func addNSSModule(own *OwnFiles, home string) error {
	var present string
	for _, dir := range []string{newUserNSSDir, userNSSDir} {
		if _, err := os.Stat(filepath.Join(home, dir)); err == nil {
			present = dir
		}
	}
	return own.AddInHome(home, cmp.Or(present, userNSSDir)+"/pkcs11.txt", nssModule)
}
