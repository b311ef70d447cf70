package spec

// DockerTemplate is the one built-in template whose name is not reserved: tenants had templates of that name before it.
// A tenant's own, or a shared one, takes its place.
const DockerTemplate = "docker"
