package guest

// Settings is what a template says about its guest, beside the files. It is stored with each build.
type Settings struct {
	// Env, User and WorkDir are the defaults of every command. User may be a name, a uid, or either with ":group".
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty"`
	WorkDir string            `json:"work_dir,omitempty"`
	// Entrypoint and Cmd are an image's. A job that names the image and no command runs them.
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	// Start is started, and Ready is run until it succeeds, before the guest is snapshotted. Each is a program and its arguments.
	Start []string `json:"start,omitempty"`
	Ready []string `json:"ready,omitempty"`
}
