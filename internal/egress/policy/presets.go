package policy

// presets name the hosts that a tool needs, those that its downloads are redirected to included.
var presets = map[string][]string{
	"pypi": {"pypi.org:443", "pypi.python.org:443", "files.pythonhosted.org:443"},
	"npm":  {"registry.npmjs.org:443", "registry.yarnpkg.com:443"},
	"github": {
		"github.com:443", "github.com:22", "ssh.github.com:443", "api.github.com:443", "codeload.github.com:443",
		"raw.githubusercontent.com:443", "objects.githubusercontent.com:443", "release-assets.githubusercontent.com:443",
		"media.githubusercontent.com:443", "github-cloud.githubusercontent.com:443",
	},
	"debian": {
		"deb.debian.org:80", "deb.debian.org:443", "security.debian.org:80", "security.debian.org:443",
		"cdn-fastly.deb.debian.org:80", "cdn-fastly.deb.debian.org:443",
	},
}
