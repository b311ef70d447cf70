package v1

import (
	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/internal/control"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
)

type route struct {
	action  auth.Action // its name in the audit log, and the least role that may call it
	handler handler
}

// routes has each operation of api/openapi.yaml. A test compares their paths, queries and need of a key with that file.
func routes(p *control.Plane) map[string]route {
	var (
		sandboxes = sandboxAPI{p.Sandboxes}
		egress    = egressAPI{p.Sandboxes}
		guests    = guests{p.Traffic, p.Sandboxes}
		commands  = commandAPI{guests, p.Snapshots}
		ports     = portAPI{guests}
		signed    = signedAPI{p.Traffic}
		snapshots = snapshotAPI{p.Snapshots}
		builds    = buildAPI{p.Builds}
		templates = templateAPI{p.Builds}
		secrets   = secretAPI{p.Secrets}
		events    = eventAPI{p.Ledgers}
		status    = statusAPI{p.Monitor, p.Checker}
	)
	return map[string]route{
		"GET /v1/whoami": {rest.Viewer("key.whoami"), plain(whoami)},
		"GET /v1/events": {rest.Viewer("event.watch"), withParams(events.watch)},

		"GET /v1/pools":        {rest.Viewer("pool.list"), plain(status.listPools)},
		"GET /v1/pools/{pool}": {rest.Viewer("pool.get"), plain(status.getPool)},
		"POST /v1/checks":      {rest.Admin("installation.check"), plain(status.check)},

		"GET /v1/sandboxes":                     {rest.Viewer("sandbox.list"), withParams(sandboxes.list)},
		"POST /v1/sandboxes":                    {rest.User("sandbox.create"), withParams(sandboxes.create)},
		"GET /v1/sandboxes/{id}":                {rest.Viewer("sandbox.get"), plain(sandboxes.get)},
		"DELETE /v1/sandboxes/{id}":             {rest.User("sandbox.kill"), plain(sandboxes.destroy)},
		"PUT /v1/sandboxes/{id}/timeout":        {rest.User("sandbox.timeout"), withBody(sandboxes.setTimeout)},
		"GET /v1/sandboxes/{id}/metrics":        {rest.Viewer("sandbox.metrics"), plain(sandboxes.metrics)},
		"GET /v1/sandboxes/{id}/logs":           {rest.Viewer("sandbox.logs"), withParams(sandboxes.logs)},
		"POST /v1/sandboxes/{id}/pause":         {rest.User("sandbox.pause"), withBody(sandboxes.pause)},
		"POST /v1/sandboxes/{id}/resume":        {rest.User("sandbox.resume"), withBody(sandboxes.resume)},
		"POST /v1/sandboxes/{id}/rewind":        {rest.User("sandbox.rewind"), withBody(sandboxes.rewind)},
		"GET /v1/sandboxes/{id}/history":        {rest.Viewer("sandbox.history"), plain(sandboxes.history)},
		"POST /v1/fork":                         {rest.User("sandbox.fork"), plain(sandboxes.fork)},
		"GET /v1/sandboxes/{id}/egress":         {rest.Viewer("egress.get"), plain(egress.get)},
		"PUT /v1/sandboxes/{id}/egress":         {rest.User("egress.set"), withBody(egress.set)},
		"GET /v1/sandboxes/{id}/egress/log":     {rest.Viewer("egress.log"), plain(egress.log)},
		"GET /v1/sandboxes/{id}/egress/learn":   {rest.Viewer("egress.learn"), plain(egress.learn)},
		"GET /v1/sandboxes/{id}/egress/explain": {rest.Viewer("egress.explain"), withParams(egress.explain)},

		"GET /v1/sandboxes/{id}/commands":                {rest.User("command.list"), plain(commands.list)},
		"POST /v1/sandboxes/{id}/commands":               {rest.User("command.start"), withBody(commands.start)},
		"GET /v1/sandboxes/{id}/commands/{pid}/events":   {rest.User("command.attach"), plain(commands.attach)},
		"POST /v1/sandboxes/{id}/commands/{pid}/stdin":   {rest.User("command.input"), plain(commands.sendInput)},
		"DELETE /v1/sandboxes/{id}/commands/{pid}/stdin": {rest.User("command.close"), plain(commands.closeInput)},
		"POST /v1/sandboxes/{id}/commands/{pid}/signal":  {rest.User("command.signal"), withBody(commands.signal)},
		"PUT /v1/sandboxes/{id}/commands/{pid}/terminal": {rest.User("command.resize"), withBody(commands.resize)},

		"GET /v1/sandboxes/{id}/files":         {rest.User("file.read"), inGuest(guests, readFile)},
		"PUT /v1/sandboxes/{id}/files":         {rest.User("file.write"), inGuest(guests, writeFile)},
		"DELETE /v1/sandboxes/{id}/files":      {rest.User("file.remove"), inGuest(guests, removeFile)},
		"GET /v1/sandboxes/{id}/files/stat":    {rest.User("file.stat"), inGuest(guests, statFile)},
		"GET /v1/sandboxes/{id}/files/list":    {rest.User("file.list"), inGuest(guests, listFiles)},
		"POST /v1/sandboxes/{id}/files/mkdir":  {rest.User("file.mkdir"), inGuest(guests, makeDirectory)},
		"POST /v1/sandboxes/{id}/files/move":   {rest.User("file.move"), inGuest(guests, moveFile)},
		"GET /v1/sandboxes/{id}/files/watch":   {rest.User("file.watch"), inGuest(guests, guests.watchFiles)},
		"GET /v1/sandboxes/{id}/files/archive": {rest.User("file.read"), inGuest(guests, readArchive)},
		"PUT /v1/sandboxes/{id}/files/archive": {rest.User("file.write"), inGuest(guests, writeArchive)},
		"POST /v1/sandboxes/{id}/files/sign":   {rest.User("file.sign"), withParams(signed.issue)},
		"GET /v1/signed/{id}":                  {rest.User("file.read"), keyless(withParams(signed.read))},
		"PUT /v1/signed/{id}":                  {rest.User("file.write"), keyless(withParams(signed.write))},

		"GET /v1/sandboxes/{id}/traffic-token":  {rest.User("port.token"), plain(ports.token)},
		"GET /v1/sandboxes/{id}/tunnels/{port}": {rest.User("port.tunnel"), plain(ports.tunnel)},
		// The query of these two belongs to the guest, so it is not checked.
		portRoute:                {rest.User("port.request"), handler{serve: ports.proxy}},
		portRoute + "/{path...}": {rest.User("port.request"), handler{serve: ports.proxy}},

		"POST /v1/sandboxes/{id}/snapshots": {rest.User("snapshot.create"), withBody(snapshots.create)},
		"GET /v1/snapshots":                 {rest.Viewer("snapshot.list"), withParams(snapshots.list)},
		"GET /v1/snapshots/{snapshot}":      {rest.Viewer("snapshot.get"), plain(snapshots.get)},
		"DELETE /v1/snapshots/{snapshot}":   {rest.User("snapshot.delete"), plain(snapshots.delete)},
		"POST /v1/diff":                     {rest.User("snapshot.diff"), withBody(snapshots.diff)},
		"POST /v1/rewrap":                   {rest.Admin("snapshot.rewrap"), withBody(snapshots.rewrap)},

		"GET /v1/uploads/{upload}":           {rest.Admin("upload.check"), plain(builds.checkUpload)},
		"PUT /v1/uploads/{upload}":           {rest.Admin("upload.put"), plain(builds.putUpload)},
		"POST /v1/builds":                    {rest.Admin("build.start"), withBody(builds.start)},
		"GET /v1/builds/{build}":             {rest.Admin("build.get"), plain(builds.get)},
		"GET /v1/builds/{build}/log":         {rest.Admin("build.log"), withParams(builds.log)},
		"POST /v1/builds/{build}/cancel":     {rest.Admin("build.cancel"), withBody(builds.cancel)},
		"GET /v1/templates":                  {rest.Viewer("template.list"), plain(templates.list)},
		"GET /v1/templates/{template}":       {rest.Viewer("template.get"), plain(templates.get)},
		"DELETE /v1/templates/{template}":    {rest.Admin("template.remove"), withParams(templates.remove)},
		"POST /v1/templates/{template}/tags": {rest.Admin("template.tag"), withBody(templates.tag)},

		"GET /v1/secrets":           {rest.Viewer("secret.list"), plain(secrets.list)},
		"GET /v1/secrets/{name}":    {rest.Viewer("secret.get"), plain(secrets.get)},
		"PUT /v1/secrets/{name}":    {rest.Admin("secret.put"), withBody(secrets.put)},
		"DELETE /v1/secrets/{name}": {rest.Admin("secret.delete"), plain(secrets.delete)},
	}
}
