openapi: 3.0.3
info:
  title: yurt
  version: "1"
  license: { name: Apache-2.0, url: "https://www.apache.org/licenses/LICENSE-2.0" }
  description: |
    Run untrusted code in microVMs.

    A request with an unknown field or query parameter is refused. Replies may gain fields,
    and streams may gain types of event, so clients should pass over what they do not know.
security:
  - key: []

paths:
  /v1/whoami:
    get:
      operationId: whoami
      tags: [keys]
      summary: Say whose key this is
      responses:
        "200":
          description: The caller.
          content: { application/json: { schema: { $ref: "#/components/schemas/Caller" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/checks:
    post:
      operationId: runChecks
      tags: [operations]
      summary: Have the replica try Nomad, Vault, the nodes and the store for the caller's tenant
      description: It takes an admin key. A check that fails is part of the reply, and no error.
      responses:
        "200":
          description: What each check found.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Check" } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes:
    post:
      operationId: createSandbox
      tags: [sandboxes]
      summary: Create a sandbox
      parameters:
        - name: Idempotency-Key
          in: header
          description: A repeat of the request with the same key returns the same sandbox, for as long as it lives.
          schema: { type: string }
      requestBody:
        content: { application/json: { schema: { $ref: "#/components/schemas/CreateRequest" } } }
      responses:
        "201":
          description: The sandbox is ready for commands.
          content: { application/json: { schema: { $ref: "#/components/schemas/Sandbox" } } }
        "200":
          description: An earlier request with this idempotency key made the sandbox.
          content: { application/json: { schema: { $ref: "#/components/schemas/Sandbox" } } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: listSandboxes
      tags: [sandboxes]
      summary: List the sandboxes that match every filter
      parameters:
        - name: metadata
          in: query
          description: KEY=VALUE. May be repeated.
          schema: { type: array, items: { type: string } }
        - { name: template, in: query, schema: { type: string } }
        - { name: pool, in: query, schema: { type: string } }
        - { name: state, in: query, description: "`running`, `paused`, or `ended` for those that have lately ended. By default, running and paused.", schema: { type: string } }
        - { name: started_after, in: query, schema: { type: string, format: date-time } }
        - { name: oldest_first, in: query, schema: { type: boolean, default: false } }
        - { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 100, default: 100 } }
        - name: cursor
          in: query
          description: The `next_cursor` of the page before.
          schema: { type: string }
      responses:
        "200":
          description: One page.
          content: { application/json: { schema: { $ref: "#/components/schemas/SandboxList" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    get:
      operationId: getSandbox
      tags: [sandboxes]
      summary: Describe a sandbox
      responses:
        "200":
          description: The sandbox.
          content: { application/json: { schema: { $ref: "#/components/schemas/Sandbox" } } }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: destroySandbox
      tags: [sandboxes]
      summary: Destroy a sandbox, running or paused, and those of its snapshots that are not kept
      description: Of a sandbox that has ended, it deletes the snapshots that the end has spared. If there are none, it gives `sandbox_not_found`.
      responses:
        "204": { description: Its VM is gone. }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/timeout:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    put:
      operationId: setTimeout
      tags: [sandboxes]
      summary: Set how long from now a sandbox lives
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/TimeoutRequest" } } }
      responses:
        "200":
          description: The sandbox, with its new `expires_at`.
          content: { application/json: { schema: { $ref: "#/components/schemas/Sandbox" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/metrics:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    get:
      operationId: getMetrics
      tags: [sandboxes]
      summary: Get recent samples of CPU, memory and disk, as the guest reports them
      responses:
        "200":
          description: Oldest first. The last is fresh.
          content: { application/json: { schema: { $ref: "#/components/schemas/SampleList" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/logs:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    get:
      operationId: getLogs
      tags: [sandboxes]
      summary: Get what has lately happened to a sandbox
      parameters:
        - { name: ended, in: query, description: Answer also for a sandbox that has ended., schema: { type: boolean, default: false } }
      responses:
        "200":
          description: Oldest first. The output of commands is not kept.
          content: { application/json: { schema: { $ref: "#/components/schemas/LogEntryList" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/events:
    get:
      operationId: watchEvents
      tags: [sandboxes]
      summary: Follow the events of the sandboxes that the key sees
      parameters:
        - name: after
          in: query
          description: An event's `id`, or `oldest`. By default the stream has the events from now on.
          schema: { type: string }
        - { name: Last-Event-ID, in: header, description: Takes the place of `after`., schema: { type: string } }
        - { name: sandbox, in: query, description: Only this sandbox's., schema: { type: string } }
        - name: follow
          in: query
          description: With `false`, the stream ends after the events so far.
          x-go-type-skip-optional-pointer: false
          schema: { type: boolean, default: true, x-go-type-skip-optional-pointer: false }
      responses:
        "200":
          description: |
            Server-Sent Events. The data of one without a name is a SandboxEvent. An `id` alone moves the cursor.
            The last may be named `end`, or `error` with an Error as its data.
          content: { text/event-stream: { schema: { $ref: "#/components/schemas/SandboxEvent" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/pools:
    get:
      operationId: listPools
      tags: [pools]
      summary: List the pools that the key may use
      responses:
        "200":
          description: The pools, by name.
          content: { application/json: { schema: { $ref: "#/components/schemas/PoolList" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/pools/{pool}:
    parameters: [{ name: pool, in: path, required: true, schema: { type: string } }]
    get:
      operationId: getPool
      tags: [pools]
      summary: Describe a pool, with its recent starts
      responses:
        "200":
          description: The pool.
          content: { application/json: { schema: { $ref: "#/components/schemas/Pool" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/commands:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    post:
      operationId: startCommand
      tags: [commands]
      summary: Run a command
      description: A command outlives the request that started it. While a request follows it, its output waits to be read.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/CommandRequest" } } }
      responses:
        "200": { $ref: "#/components/responses/CommandEvents" }
        "201":
          description: The command is running in the background.
          content: { application/json: { schema: { $ref: "#/components/schemas/Command" } } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: listCommands
      tags: [commands]
      summary: List the commands that are running
      responses:
        "200":
          description: Those started through the API, without their children.
          content: { application/json: { schema: { $ref: "#/components/schemas/CommandList" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/commands/{pid}/events:
    parameters: [{ $ref: "#/components/parameters/ID" }, { $ref: "#/components/parameters/PID" }]
    get:
      operationId: attachCommand
      tags: [commands]
      summary: Follow a command from now on
      description: Earlier output is not replayed. The exit can be had for a short while after the command ends.
      responses:
        "200": { $ref: "#/components/responses/CommandEvents" }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/commands/{pid}/stdin:
    parameters: [{ $ref: "#/components/parameters/ID" }, { $ref: "#/components/parameters/PID" }]
    post:
      operationId: sendInput
      tags: [commands]
      summary: Write to a command's standard input or terminal
      requestBody: { $ref: "#/components/requestBodies/Bytes" }
      responses:
        "204": { description: All of it was written. }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: closeInput
      tags: [commands]
      summary: End a command's input
      responses:
        "204": { description: "The pipe is closed, or the terminal got its end-of-file character." }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/commands/{pid}/signal:
    parameters: [{ $ref: "#/components/parameters/ID" }, { $ref: "#/components/parameters/PID" }]
    post:
      operationId: signalCommand
      tags: [commands]
      summary: Send a signal
      description: KILL reaches all that the command started; HUP, INT, QUIT and TERM its process group; any other the command alone.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/SignalRequest" } } }
      responses:
        "204": { description: Sent. }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/commands/{pid}/terminal:
    parameters: [{ $ref: "#/components/parameters/ID" }, { $ref: "#/components/parameters/PID" }]
    put:
      operationId: resizeTerminal
      tags: [commands]
      summary: Resize a command's terminal
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Terminal" } } }
      responses:
        "204": { description: Resized. }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/files:
    parameters: &file
      - $ref: "#/components/parameters/ID"
      - $ref: "#/components/parameters/Path"
      - $ref: "#/components/parameters/User"
    get:
      operationId: readFile
      tags: [files]
      summary: Read a file
      description: The header `Range` may ask for one range of bytes.
      responses:
        "200": { $ref: "#/components/responses/Bytes" }
        "206": { $ref: "#/components/responses/Bytes" }
        default: { $ref: "#/components/responses/Error" }
    put:
      operationId: writeFile
      tags: [files]
      summary: Create or replace a file, and make its parents
      requestBody: { $ref: "#/components/requestBodies/Bytes" }
      responses:
        "204": { description: Written. }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: removeFile
      tags: [files]
      summary: Remove a path and all that is under it
      responses:
        "204": { description: "The path is gone, or was never there." }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/files/stat:
    parameters: *file
    get:
      operationId: statFile
      tags: [files]
      summary: Describe a path
      responses:
        "200": { $ref: "#/components/responses/File" }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/files/list:
    parameters: *file
    get:
      operationId: listFiles
      tags: [files]
      summary: List a directory
      parameters:
        - { name: depth, in: query, schema: { type: integer, minimum: 1, default: 1 } }
      responses:
        "200":
          description: Depth first, in the order of their names.
          content: { application/json: { schema: { $ref: "#/components/schemas/FileList" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/files/mkdir:
    parameters: *file
    post:
      operationId: makeDirectory
      tags: [files]
      summary: Make a directory and its parents, unless it exists
      responses:
        "200": { $ref: "#/components/responses/File" }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/files/move:
    parameters: *file
    post:
      operationId: moveFile
      tags: [files]
      summary: Rename a file or directory, and make the new name's parents
      parameters:
        - { name: to, in: query, required: true, schema: { type: string } }
      responses:
        "200": { $ref: "#/components/responses/File" }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/files/watch:
    parameters: *file
    get:
      operationId: watchFiles
      tags: [files]
      summary: Follow the changes in a directory
      parameters:
        - { name: recursive, in: query, schema: { type: boolean, default: false } }
      responses:
        "200":
          description: One event on each line. The first is `start`, and no change after it is missed.
          content: { application/x-ndjson: { schema: { $ref: "#/components/schemas/FileEvent" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/files/archive:
    parameters: *file
    get:
      operationId: readArchive
      tags: [files]
      summary: Read a directory or file as a tar archive, with modes and links
      description: Names are relative to the directory. The guest chooses names and links, so confine what unpacks them.
      responses:
        "200":
          description: The archive. A failure midway breaks the connection.
          content: { application/x-tar: { schema: { type: string, format: binary } } }
        default: { $ref: "#/components/responses/Error" }
    put:
      operationId: writeArchive
      tags: [files]
      summary: Unpack a tar archive into a directory, which is made if need be
      requestBody:
        required: true
        content: { application/x-tar: { schema: { type: string, format: binary } } }
      responses:
        "204": { description: Unpacked. }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/files/sign:
    parameters: *file
    post:
      operationId: signFile
      tags: [files]
      summary: Make a URL that reads or writes one file without a key
      parameters:
        - name: write
          in: query
          description: The URL takes a PUT in place of a GET.
          schema: { type: boolean, default: false }
        - { name: expires_in_seconds, in: query, schema: { type: integer, minimum: 1, default: 900 } }
      responses:
        "200":
          description: The URL.
          content: { application/json: { schema: { $ref: "#/components/schemas/SignedURL" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/signed/{id}:
    parameters:
      - $ref: "#/components/parameters/ID"
      - $ref: "#/components/parameters/Path"
      - $ref: "#/components/parameters/User"
      - { name: expires, in: query, required: true, schema: { type: integer, format: int64 } }
      - { name: signature, in: query, required: true, schema: { type: string } }
    get:
      operationId: readSignedFile
      tags: [files]
      summary: Read a file through a signed URL
      security: []
      responses:
        "200": { $ref: "#/components/responses/Bytes" }
        "206": { $ref: "#/components/responses/Bytes" }
        default: { $ref: "#/components/responses/Error" }
    put:
      operationId: writeSignedFile
      tags: [files]
      summary: Write a file through a signed URL
      security: []
      requestBody: { $ref: "#/components/requestBodies/Bytes" }
      responses:
        "204": { description: Written. }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/ports/{port}/{path}:
    parameters:
      - $ref: "#/components/parameters/ID"
      - $ref: "#/components/parameters/Port"
      - { name: path, in: path, required: true, description: May be empty or hold slashes., schema: { type: string } }
    get:
      operationId: proxyPort
      tags: [ports]
      summary: Make an HTTP request of a server in the sandbox
      description: |
        Any method, query and body pass, and so do WebSockets. The API key does not.
        A redirect within the server stays under this route. Any other comes as `Yurt-Location`
        in place of `Location`, so that no client follows it with the key.
      responses:
        default: { description: "The server's reply, or an Error." }

  /v1/sandboxes/{id}/traffic-token:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    get:
      operationId: getTrafficToken
      tags: [ports]
      summary: Get the token that opens a sandbox's private ports, and nothing else
      responses:
        "200":
          description: It holds for as long as the sandbox lives.
          content: { application/json: { schema: { $ref: "#/components/schemas/TrafficToken" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/tunnels/{port}:
    parameters: [{ $ref: "#/components/parameters/ID" }, { $ref: "#/components/parameters/Port" }]
    get:
      operationId: openTunnel
      tags: [ports]
      summary: Open a TCP connection to a server in the sandbox
      description: "Use HTTP/1.1, with `Connection: Upgrade` and `Upgrade: tcp`."
      responses:
        "101": { description: From here on the connection carries the server's bytes. }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/egress:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    get:
      operationId: getEgress
      tags: [egress]
      summary: Get the network policy
      responses:
        "200": { $ref: "#/components/responses/Egress" }
        default: { $ref: "#/components/responses/Error" }
    put:
      operationId: setEgress
      tags: [egress]
      summary: Change the network policy, and cut the connections that it no longer allows
      description: >-
        A body with `allow` replaces the whole policy, and `{}` goes back to the pool's. Any other builds on the policy in force:
        its `deny` and `inspect` are added, and its `credentials`, if it has any, replace the sandbox's.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Egress" } } }
      responses:
        "200": { $ref: "#/components/responses/Egress" }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/egress/log:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    get:
      operationId: getEgressLog
      tags: [egress]
      summary: Get the gateway's decisions, also of a sandbox that ended within the last day
      responses:
        "200":
          description: Oldest first.
          content: { application/json: { schema: { $ref: "#/components/schemas/DecisionList" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/egress/explain:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    get:
      operationId: explainEgress
      tags: [egress]
      summary: Say what the gateway would do with a request, without making it
      parameters:
        - { name: url, in: query, required: true, schema: { type: string } }
        - { name: method, in: query, schema: { type: string, default: GET } }
      responses:
        "200":
          description: The decision.
          content: { application/json: { schema: { $ref: "#/components/schemas/Decision" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/egress/learn:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    get:
      operationId: learnEgress
      tags: [egress]
      summary: Get the narrowest policy that allows what the sandbox did
      responses:
        "200":
          description: The policy.
          content: { application/json: { schema: { $ref: "#/components/schemas/LearnedEgress" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/pause:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    post:
      operationId: pauseSandbox
      tags: [snapshots]
      summary: Save a sandbox and free its resources
      description: A paused sandbox has no timeout. If the pause fails, the sandbox runs on.
      requestBody:
        content: { application/json: { schema: { $ref: "#/components/schemas/PauseRequest" } } }
      responses:
        "200":
          description: The sandbox is paused, or already was.
          content: { application/json: { schema: { $ref: "#/components/schemas/Sandbox" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/resume:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    post:
      operationId: resumeSandbox
      tags: [snapshots]
      summary: Continue a paused sandbox, with its id, processes, files, policy and tokens
      requestBody:
        content: { application/json: { schema: { $ref: "#/components/schemas/ResumeRequest" } } }
      responses:
        "200":
          description: The sandbox is running, or already was.
          content: { application/json: { schema: { $ref: "#/components/schemas/Sandbox" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/snapshots:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    post:
      operationId: createSnapshot
      tags: [snapshots]
      summary: Save a sandbox's memory, devices and disk at one instant
      description: A paused sandbox gives the snapshot of its pause, which cannot be named.
      requestBody:
        content: { application/json: { schema: { $ref: "#/components/schemas/SnapshotRequest" } } }
      responses:
        "201":
          description: The snapshot is in the store.
          content: { application/json: { schema: { $ref: "#/components/schemas/Snapshot" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/history:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    get:
      operationId: getHistory
      tags: [snapshots]
      summary: Get the tree of a sandbox's snapshots
      responses:
        "200":
          description: The tree.
          content: { application/json: { schema: { $ref: "#/components/schemas/History" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/sandboxes/{id}/rewind:
    parameters: [{ $ref: "#/components/parameters/ID" }]
    post:
      operationId: rewindSandbox
      tags: [snapshots]
      summary: Take a sandbox back to a snapshot or a time, in place
      description: The state that is left behind is saved first. The network policy and the lifecycle stay as they are now.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/RewindRequest" } } }
      responses:
        "200":
          description: The sandbox is running from the snapshot.
          content: { application/json: { schema: { $ref: "#/components/schemas/Rewound" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/snapshots:
    get:
      operationId: listSnapshots
      tags: [snapshots]
      summary: List the snapshots that match every filter, newest first
      parameters:
        - { name: sandbox, in: query, description: The sandbox that took them., schema: { type: string } }
        - { name: kept, in: query, description: Only those that stay until they are deleted., schema: { type: boolean, default: false } }
        - { name: unloadable, in: query, description: Only those whose `platform` no node that is up has., schema: { type: boolean, default: false } }
        - { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 100, default: 100 } }
        - { name: cursor, in: query, description: The `next_cursor` of the page before., schema: { type: string } }
      responses:
        "200":
          description: One page.
          content: { application/json: { schema: { $ref: "#/components/schemas/SnapshotList" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/snapshots/{snapshot}:
    parameters: [{ $ref: "#/components/parameters/SnapshotRef" }]
    get:
      operationId: getSnapshot
      tags: [snapshots]
      summary: Describe a snapshot
      responses:
        "200":
          description: The snapshot.
          content: { application/json: { schema: { $ref: "#/components/schemas/Snapshot" } } }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: deleteSnapshot
      tags: [snapshots]
      summary: Delete a snapshot
      description: Later snapshots and sandboxes that came from it are not harmed.
      responses:
        "204": { description: Deleted. }
        default: { $ref: "#/components/responses/Error" }

  /v1/fork:
    post:
      operationId: fork
      tags: [snapshots]
      summary: Copy a sandbox or a snapshot into new sandboxes, whose processes run on
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/ForkRequest" } } }
      responses:
        "200":
          description: One result for each fork. If none could start, the reply is the first one's error.
          content: { application/json: { schema: { $ref: "#/components/schemas/ForkList" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/diff:
    post:
      operationId: diff
      tags: [snapshots]
      summary: List the files that differ between two points
      description: It takes room for a sandbox while it reads each point.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/DiffRequest" } } }
      responses:
        "200":
          description: The differences.
          content: { application/json: { schema: { $ref: "#/components/schemas/Diff" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/rewrap:
    post:
      operationId: rewrap
      tags: [snapshots]
      summary: Wrap the tenant's data keys under the newest version of its Transit key
      description: No snapshot's data is rewritten.
      responses:
        "200":
          description: Older versions of the key are no longer needed.
          content: { application/json: { schema: { $ref: "#/components/schemas/Rewrapped" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/uploads/{upload}:
    parameters:
      - { name: upload, in: path, required: true, description: "`sha256:` and the 64 hex digits of the content's digest.", schema: { type: string } }
    get:
      operationId: checkUpload
      tags: [templates]
      summary: Say whether a file for a build is already there
      responses:
        "204": { description: "It is, and stays for seven more days. If it is not, the error is `not_found`." }
        default: { $ref: "#/components/responses/Error" }
    put:
      operationId: putUpload
      tags: [templates]
      summary: Send a file for the tenant's builds
      requestBody: { $ref: "#/components/requestBodies/Bytes" }
      responses:
        "204": { description: "It is stored, and has the digest that its name gives." }
        default: { $ref: "#/components/responses/Error" }

  /v1/builds:
    post:
      operationId: startBuild
      tags: [templates]
      summary: Start to build a template
      description: The build outlives the request. Its tags move only once it is ready.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/BuildRequest" } } }
      responses:
        "202": { $ref: "#/components/responses/Build" }
        default: { $ref: "#/components/responses/Error" }

  /v1/builds/{build}:
    parameters: [{ $ref: "#/components/parameters/BuildID" }]
    get:
      operationId: getBuild
      tags: [templates]
      summary: Describe a build
      responses:
        "200": { $ref: "#/components/responses/Build" }
        default: { $ref: "#/components/responses/Error" }

  /v1/builds/{build}/log:
    parameters: [{ $ref: "#/components/parameters/BuildID" }]
    get:
      operationId: getBuildLog
      tags: [templates]
      summary: Get a page of a build's log
      description: To follow the log, ask again with `next_offset` until `done`. Any replica can answer.
      parameters:
        - { name: offset, in: query, description: How many entries to pass over., schema: { type: integer, minimum: 0, default: 0 } }
      responses:
        "200":
          description: Up to 1,000 entries, oldest first.
          content: { application/json: { schema: { $ref: "#/components/schemas/BuildLog" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/builds/{build}/cancel:
    parameters: [{ $ref: "#/components/parameters/BuildID" }]
    post:
      operationId: cancelBuild
      tags: [templates]
      summary: Stop a build
      responses:
        "204": { description: "It fails within seconds, unless it is just finishing." }
        default: { $ref: "#/components/responses/Error" }

  /v1/templates:
    get:
      operationId: listTemplates
      tags: [templates]
      summary: List the built-in templates, the tenant's and the shared ones
      responses:
        "200":
          description: In the order of their names.
          content: { application/json: { schema: { $ref: "#/components/schemas/TemplateList" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/templates/{template}:
    parameters: [{ $ref: "#/components/parameters/TemplateRef" }]
    get:
      operationId: getTemplate
      tags: [templates]
      summary: Describe the template that a name, a tag or a build belongs to
      responses:
        "200":
          description: The whole template.
          content: { application/json: { schema: { $ref: "#/components/schemas/Template" } } }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: removeTemplate
      tags: [templates]
      summary: Remove a template with all its builds, or one tag, or one build that has no tag
      description: What a pool or a running sandbox uses is refused with `conflict`.
      parameters:
        - { name: shared, in: query, description: Remove a shared one. Only the operator's tenant may., schema: { type: boolean, default: false } }
      responses:
        "204": { description: Removed. }
        default: { $ref: "#/components/responses/Error" }

  /v1/templates/{template}/tags:
    parameters: [{ $ref: "#/components/parameters/TemplateRef" }]
    post:
      operationId: tagBuild
      tags: [templates]
      summary: Make tags of its template lead to a build
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/TagRequest" } } }
      responses:
        "200": { $ref: "#/components/responses/Build" }
        default: { $ref: "#/components/responses/Error" }

  /v1/secrets:
    get:
      operationId: listSecrets
      tags: [secrets]
      summary: List the tenant's secrets. No route returns a value
      responses:
        "200":
          description: In the order of their names.
          content: { application/json: { schema: { $ref: "#/components/schemas/SecretList" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/secrets/{name}:
    parameters:
      - { name: name, in: path, required: true, schema: { type: string } }
    put:
      operationId: putSecret
      tags: [secrets]
      summary: Store a secret in Vault, with where and how it may be sent
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/SecretRequest" } } }
      responses:
        "200": { $ref: "#/components/responses/Secret" }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: getSecret
      tags: [secrets]
      summary: Describe a secret
      responses:
        "200": { $ref: "#/components/responses/Secret" }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: deleteSecret
      tags: [secrets]
      summary: Delete every version of a secret
      responses:
        "204": { description: Deleted. }
        default: { $ref: "#/components/responses/Error" }

components:
  securitySchemes:
    key: { type: http, scheme: bearer, description: An API key. It belongs to one tenant. }

  parameters:
    ID: { name: id, in: path, required: true, description: The sandbox., schema: { type: string } }
    SnapshotRef: { name: snapshot, in: path, required: true, description: A snapshot's id or name., schema: { type: string } }
    TemplateRef: { name: template, in: path, required: true, description: "NAME, NAME:TAG or a build's id.", schema: { type: string } }
    BuildID: { name: build, in: path, required: true, description: A build's id., schema: { type: string } }
    PID: { name: pid, in: path, required: true, description: The command., schema: { type: integer } }
    Port: { name: port, in: path, required: true, description: A port on the guest's localhost., schema: { type: integer } }
    Path: { name: path, in: query, required: true, description: A relative path starts at the user's home., schema: { type: string } }
    User: { name: user, in: query, description: Whose home it is and who owns what is made. The template's user by default., schema: { type: string } }

  requestBodies:
    Bytes:
      required: true
      content: { application/octet-stream: { schema: { type: string, format: binary } } }

  responses:
    Error:
      x-go-name: ErrorReply
      description: A failure.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Bytes:
      description: The content. A failure midway breaks the connection.
      content: { application/octet-stream: { schema: { type: string, format: binary } } }
    CommandEvents:
      description: One event on each line. The first is `start`, and the last is `exit` or `error`.
      content: { application/x-ndjson: { schema: { $ref: "#/components/schemas/CommandEvent" } } }
    File:
      x-go-name: FileReply
      description: What is at the path.
      content: { application/json: { schema: { $ref: "#/components/schemas/File" } } }
    Egress:
      x-go-name: EgressReply
      description: The policy in force.
      content: { application/json: { schema: { $ref: "#/components/schemas/Egress" } } }
    Build:
      x-go-name: BuildReply
      description: The build.
      content: { application/json: { schema: { $ref: "#/components/schemas/Build" } } }
    Secret:
      x-go-name: SecretReply
      description: The secret, without its value.
      content: { application/json: { schema: { $ref: "#/components/schemas/Secret" } } }

  schemas:
    Error:
      type: object
      required: [code, message]
      properties:
        code: { type: string, description: "Stable, for programs to match. docs/reference/api.md lists the codes." }
        message: { type: string, description: For people. }
        limit: { type: string, description: "With `limit_exceeded`: sandboxes, memory_mib, stored_bytes or requests_per_second." }

    Caller:
      type: object
      required: [tenant, key_id, role]
      properties:
        tenant: { type: string }
        key_id: { type: string }
        key_name: { type: string }
        role: { type: string, description: "viewer, user or admin." }
        expires_at: { type: string, format: date-time }
        pools: { type: array, items: { type: string }, description: "The only pools that the key may use. Absent if it may use all." }
        secrets: { type: array, items: { type: string }, x-omitempty: false, x-omitzero: true, description: "The only secrets that it may use. Absent if it may use all." }
        own: { type: boolean, description: It sees only the sandboxes that it made. }

    Check:
      type: object
      required: [name, detail]
      properties:
        name: { type: string }
        code: { type: string, description: "That of an error, if the check failed." }
        detail: { type: string, description: "What was found, or what is wrong and how to mend it." }

    CreateRequest:
      description: A size that is zero or left out is the pool's. A size that no pool has makes the start cold.
      type: object
      additionalProperties: false
      properties:
        template: { type: string, description: "A built-in one, NAME[:TAG] or a build's id." }
        pool: { type: string }
        timeout_seconds: { type: integer, minimum: 1, default: 300 }
        vcpus: { type: integer, x-go-name: VCPUs }
        memory_mb: { type: integer, description: "MiB, of which the VMM takes 64." }
        disk_mb: { type: integer, description: MiB. }
        env: { type: object, additionalProperties: { type: string }, description: Goes to the guest and is stored nowhere else. }
        metadata: { type: object, additionalProperties: { type: string } }
        public_ports: { type: boolean, default: false, description: Let anyone who knows the id reach its ports at PORT-ID.DOMAIN. }
        egress: { $ref: "#/components/schemas/Egress" }
        lifecycle: { $ref: "#/components/schemas/LifecycleRequest" }
        snapshot: { type: string, description: "The id or name of a snapshot to start from, in place of a template. It fixes the size." }
        from_disk: { type: boolean, description: "Boot the snapshot's files afresh, without its processes. Any node can do that, whatever the snapshot's platform." }

    LifecycleRequest:
      description: Changes the pool's lifecycle, or in a fork its source's. What is left out stays, and zero or false turns a setting off.
      type: object
      additionalProperties: false
      properties:
        snapshot_every_seconds: { type: integer, minimum: 0, description: At least 5., x-go-type-skip-optional-pointer: false }
        pause_at_timeout: { type: boolean, x-go-type-skip-optional-pointer: false }
        pause_after_idle_seconds: { type: integer, minimum: 0, description: At least 5., x-go-type-skip-optional-pointer: false }
        wake_on_request: { type: boolean, x-go-type-skip-optional-pointer: false }
        pause_disk_only: { type: boolean, description: "Needs `pause_at_timeout` or `pause_after_idle_seconds` in the same request, and excludes `wake_on_request`.", x-go-type-skip-optional-pointer: false }

    Lifecycle:
      description: What happens to a sandbox unasked. Zero is never.
      type: object
      required: [snapshot_every_seconds, pause_at_timeout, pause_after_idle_seconds, wake_on_request]
      properties:
        snapshot_every_seconds: { type: integer, description: The interval of rolling snapshots. }
        pause_at_timeout: { type: boolean, description: It pauses where it would otherwise be destroyed. }
        pause_after_idle_seconds: { type: integer, description: It pauses after this long with no client attached and no traffic. }
        wake_on_request: { type: boolean, description: "A request for its commands, files or ports resumes it." }
        pause_disk_only: { type: boolean, description: "A pause at its timeout or when idle stores no memory, unless the guest fails to write out its files." }

    Sandbox:
      type: object
      required: [id, state, template, vcpus, memory_mb, disk_mb, started_at, metadata, public_ports, egress, lifecycle, vmm, job_id, alloc_id, node_id]
      properties:
        id: { type: string }
        state: { type: string, description: "`running`, `paused`, or in a list `unreachable` if its node did not answer, `lost` if that is down and it cannot be recovered, and `ended` if the list asked for those." }
        template: { type: string }
        build: { type: string, description: The template's build. Absent for a built-in template and for a job's image. }
        pool: { type: string, description: Absent if a plain Nomad job runs the sandbox. }
        vcpus: { type: integer, x-go-name: VCPUs }
        memory_mb: { type: integer }
        disk_mb: { type: integer }
        started_at: { type: string, format: date-time }
        expires_at: { type: string, format: date-time, description: "Absent if it is paused, or if a plain Nomad job runs it." }
        paused_at: { type: string, format: date-time, description: Absent unless it is paused. }
        pause_reason: { type: string, description: For people. }
        disk_only: { type: boolean, description: "It was paused with `disk_only` or `pause_disk_only`, so a resume boots it, and no request wakes it." }
        ended_at: { type: string, format: date-time, description: Absent unless it has ended. }
        end_reason: { type: string, description: For people. }
        reason_code: { type: string, description: "Why it is paused or has ended, such as `killed`, `timeout`, `crashed` or `preempted`. docs/using/retention.md lists them all." }
        kept_until: { type: string, format: date-time, description: "When a sandbox that a crash paused is ended, or the snapshots that its end spared are deleted." }
        key_id: { type: string, description: The API key that created it. }
        metadata: { type: object, additionalProperties: { type: string } }
        public_ports: { type: boolean }
        egress: { $ref: "#/components/schemas/Egress" }
        egress_unknown: { type: boolean, description: "`egress` is empty because the sandbox is unreachable, or is paused and has a very long policy." }
        lifecycle: { $ref: "#/components/schemas/Lifecycle" }
        origin: { type: string, description: The snapshot that it was forked or created from. }
        head: { type: string, description: The snapshot that it last took or started from. }
        vmm: { type: string, x-go-name: VMM, description: "`firecracker`, or `qemu`, which is no security boundary." }
        job_id: { type: string, description: "Empty while it is paused, as are `alloc_id` and `node_id`." }
        alloc_id: { type: string }
        node_id: { type: string }
        start: { $ref: "#/components/schemas/Start" }
        moved: { $ref: "#/components/schemas/Moved" }

    Moved:
      description: The sandbox's last change of node that nobody asked for.
      type: object
      required: [from_node_id, cause, time, lost_seconds]
      x-go-type-skip-optional-pointer: false
      properties:
        from_node_id: { type: string }
        cause: { type: string, description: "`drain`, `stop` for a task that Nomad stopped or preempted, or `node_down`." }
        time: { type: string, format: date-time }
        lost_seconds: { type: number, format: double, description: "After `node_down`, the time from its last snapshot until it was given up." }

    Start:
      description: How the sandbox came to be. Only the reply to the create, fork or resume that started it has this, and the event of a start.
      type: object
      required: [warm]
      x-go-type-skip-optional-pointer: false
      properties:
        warm: { type: boolean }
        cold_reason: { type: string, description: Why the create had to wait. }

    SandboxEvent:
      type: object
      required: [id, type, time, sandbox, key_id, pool, template, node_id, ran_seconds]
      properties:
        id: { type: string, description: "The cursor: a number that counts the tenant's events from 1." }
        type: { type: string, description: "`created`, `paused`, `resumed`, `rewound`, `moved`, `recovered`, `rebooted`, `lost`, `found` or `ended`." }
        time: { type: string, format: date-time }
        sandbox: { type: string }
        key_id: { type: string, description: The key that created the sandbox. }
        pool: { type: string }
        template: { type: string }
        node_id: { type: string, description: "Where it runs, or ran last." }
        start: { $ref: "#/components/schemas/Start" }
        snapshot: { type: string, description: "The one that it paused at, or started from." }
        reason: { type: string, description: For people. }
        reason_code: { type: string, description: "Why it paused, ended or was lost." }
        ran_seconds: { type: number, format: double, description: For how long the sandbox has run in all. }
        lost_seconds: { type: number, format: double, description: The time that a recovery took from it. }
        missed: { type: integer, description: How many of the sandbox's events before this one were dropped. }

    Pool:
      type: object
      required: [name, template, memory_mb, disk_mb, wanted, warm, starting, unplaced, unreachable, claimed, starts, warm_starts]
      properties:
        name: { type: string }
        template: { type: string }
        vcpus: { type: integer, x-go-name: VCPUs, description: Absent if the pool's job leaves it to the node. }
        memory_mb: { type: integer }
        disk_mb: { type: integer }
        problem: { type: string, description: Why the job cannot serve as a pool. }
        wanted: { type: integer, description: How many slots it keeps warm. }
        warm: { type: integer }
        starting: { type: integer }
        unplaced: { type: integer, description: Slots for which Nomad has found no room yet. }
        unreachable: { type: integer, description: Slots on nodes that do not answer. }
        claimed: { type: integer, description: Running sandboxes. }
        starts: { type: integer, description: "Recent creates, forks, resumes, rewinds and moves, up to 100." }
        warm_starts: { type: integer, description: Those of them that found a warm slot. }
        recent_starts:
          description: Their events, the newest first. A list of pools leaves them out.
          type: array
          items: { $ref: "#/components/schemas/SandboxEvent" }

    PoolList:
      type: object
      required: [pools]
      properties:
        pools: { type: array, items: { $ref: "#/components/schemas/Pool" } }

    SandboxList:
      type: object
      required: [sandboxes]
      properties:
        sandboxes: { type: array, items: { $ref: "#/components/schemas/Sandbox" } }
        next_cursor: { type: string, description: Absent on the last page. }

    TimeoutRequest:
      type: object
      additionalProperties: false
      required: [timeout_seconds]
      properties:
        timeout_seconds: { type: integer, minimum: 1 }
        extend_only: { type: boolean, default: false, description: Keep an expiry that is already later. }

    Sample:
      type: object
      required: [time, cpu_percent, memory_used_bytes, memory_cache_bytes, memory_total_bytes, disk_used_bytes, disk_total_bytes]
      properties:
        time: { type: string, format: date-time }
        cpu_percent: { type: number, format: double, description: Of all its CPUs together. }
        memory_used_bytes: { type: integer, format: int64 }
        memory_cache_bytes: { type: integer, format: int64 }
        memory_total_bytes: { type: integer, format: int64 }
        disk_used_bytes: { type: integer, format: int64 }
        disk_total_bytes: { type: integer, format: int64 }
        host_memory_bytes: { type: integer, format: int64, description: What it costs its node. That includes its VMM and leaves out the pages that it shares. }

    SampleList:
      type: object
      required: [samples]
      properties:
        samples: { type: array, items: { $ref: "#/components/schemas/Sample" } }

    LogEntry:
      type: object
      required: [time, level, message]
      properties:
        time: { type: string, format: date-time }
        level: { type: string, description: "`info`, `warn` or `error`." }
        message: { type: string }

    LogEntryList:
      type: object
      required: [entries]
      properties:
        entries: { type: array, items: { $ref: "#/components/schemas/LogEntry" } }

    CommandRequest:
      type: object
      additionalProperties: false
      required: [command]
      properties:
        command: { type: array, minItems: 1, items: { type: string }, description: The program and its arguments. No shell is involved. }
        cwd: { type: string, description: The user's home by default. }
        env: { type: object, additionalProperties: { type: string }, description: Added to the sandbox's. }
        user: { type: string, description: The template's user by default. }
        stdin: { type: boolean, default: false, description: Give it a pipe in place of /dev/null. }
        terminal: { $ref: "#/components/schemas/Terminal" }
        timeout_seconds: { type: integer, minimum: 0, default: 0, description: Kill it after this long. Zero is never. }
        background: { type: boolean, default: false, description: Reply at once. Output is dropped while nothing follows the command. }
        checkpoint: { type: boolean, default: false, description: "Take a snapshot first, to rewind to. If that fails, the command does not run." }

    Terminal:
      description: A terminal's size in characters. All of a terminal's output comes as `stdout`.
      type: object
      additionalProperties: false
      required: [cols, rows]
      x-go-type-skip-optional-pointer: false
      properties:
        cols: { type: integer, minimum: 1, maximum: 65535 }
        rows: { type: integer, minimum: 1, maximum: 65535 }

    Command:
      type: object
      required: [pid, command]
      properties:
        pid: { type: integer, x-go-name: PID }
        command: { type: array, items: { type: string } }
        cwd: { type: string }
        checkpoint: { type: string, description: "The snapshot taken before it, in the reply to a request that asked for one." }

    CommandList:
      type: object
      required: [commands]
      properties:
        commands: { type: array, items: { $ref: "#/components/schemas/Command" } }

    CommandEvent:
      type: object
      required: [type]
      properties:
        type: { type: string, description: "`start`, `stdout`, `stderr`, `keepalive`, `exit` or `error`." }
        pid: { type: integer, x-go-name: PID, description: With `start`. }
        checkpoint: { type: string, description: "With `start`, if one was asked for: the snapshot taken before the command." }
        data: { type: string, format: byte, description: "With `stdout` and `stderr`, in base64." }
        exit: { $ref: "#/components/schemas/Exit" }
        error: { allOf: [{ $ref: "#/components/schemas/Error" }], x-go-type-skip-optional-pointer: false }

    Exit:
      type: object
      required: [code]
      x-go-type-skip-optional-pointer: false
      properties:
        code: { type: integer, description: "As a shell reports it: 128 plus the signal, if there was one." }
        signal: { type: integer, description: The Linux number of the signal that ended it. }
        out_of_memory: { type: boolean }
        timed_out: { type: boolean }

    SignalRequest:
      type: object
      additionalProperties: false
      required: [signal]
      properties:
        signal: { type: string, description: "A name such as `TERM` or `SIGTERM`, or a Linux signal number." }

    File:
      type: object
      required: [name, path, type, size, mode, owner, group, modified_at]
      properties:
        name: { type: string }
        path: { type: string }
        type: { type: string, description: "`file` or `directory`, also for a link to one; `symlink` for a link that leads nowhere." }
        size: { type: integer, format: int64 }
        mode: { type: string, description: "The permissions in octal, such as `0644`." }
        owner: { type: string }
        group: { type: string }
        modified_at: { type: string, format: date-time }
        link_target: { type: string }

    FileList:
      type: object
      required: [files]
      properties:
        files: { type: array, items: { $ref: "#/components/schemas/File" } }

    FileEvent:
      type: object
      required: [type]
      properties:
        type: { type: string, description: "`start`, `create`, `write`, `remove`, `rename`, `chmod`, `keepalive` or `error`." }
        name: { type: string, description: Relative to the watched directory. }
        error: { allOf: [{ $ref: "#/components/schemas/Error" }], x-go-type-skip-optional-pointer: false }

    TrafficToken:
      type: object
      required: [token]
      properties:
        token: { type: string, description: For the header `E2B-Traffic-Access-Token` of a request to `PORT-ID.DOMAIN`. }

    SignedURL:
      type: object
      required: [url, method, expires_at]
      properties:
        url: { type: string }
        method: { type: string }
        expires_at: { type: string, format: date-time }

    Egress:
      description: A network policy. A request can only narrow its pool's. docs/using/egress.md gives the form of a rule.
      type: object
      additionalProperties: false
      properties:
        allow:
          description: Takes the place of the pool's list. Empty allows nothing. Absent inherits that list in a create, and keeps the present one in a change.
          type: array
          items: { type: string }
          x-omitempty: false
          x-omitzero: true
        deny: { type: array, items: { type: string } }
        inspect: { type: boolean, description: "End TLS for every host, so that each request is checked." }
        credentials: { type: array, items: { $ref: "#/components/schemas/Credential" } }

    Credential:
      description: Adds a secret to HTTPS requests for a host, and allows that host.
      type: object
      additionalProperties: false
      required: [host, secret]
      properties:
        host: { type: string }
        secret: { type: string, description: The secret's name. }
        env: { type: string, description: A variable of the guest that holds a placeholder for the secret. }

    Decision:
      type: object
      required: [time, verdict, rule]
      properties:
        time: { type: string, format: date-time }
        verdict: { type: string, description: "`allow`, `deny`, or `error` for what was allowed and failed." }
        protocol: { type: string, description: "`dns`, `tcp`, `http`, `tls` (passed through unread) or `https` (ended by the gateway)." }
        host: { type: string }
        port: { type: integer }
        address: { type: string, description: What the host resolved to. }
        method: { type: string }
        path: { type: string }
        rule: { type: string }
        reason: { type: string }
        secrets: { type: array, items: { type: string }, description: The names of the secrets that were added. }
        omitted:
          description: Makes the entry a count of the decisions, from `time` on, for which the log had no room. Without `host`, it is of hosts that no other count names.
          type: integer

    DecisionList:
      type: object
      required: [decisions]
      properties:
        decisions: { type: array, items: { $ref: "#/components/schemas/Decision" } }
        incomplete: { type: boolean, description: "Decisions are missing, or may be. Entries with the rule `yurt:audit-limit` or `yurt:audit-gap` say why." }

    LearnedEgress:
      type: object
      required: [egress, hcl]
      properties:
        egress: { $ref: "#/components/schemas/Egress" }
        hcl: { type: string, x-go-name: HCL, description: The same policy as a block for a Nomad job. }
        incomplete: { type: boolean, description: "The log is incomplete, so the policy may lack some of what the sandbox did." }
        left_out: { type: integer, description: "How many requests the policy does not allow, since no rule can name them exactly or it has 1,024 rules." }

    PauseRequest:
      type: object
      additionalProperties: false
      properties:
        disk_only: { type: boolean, description: "Store no memory, so that a resume boots its files. The pause fails unless the guest writes them out first. It is a conflict if the sandbox is already paused in another way." }

    ResumeRequest:
      type: object
      additionalProperties: false
      properties:
        timeout_seconds: { type: integer, minimum: 1, x-go-type-skip-optional-pointer: false, description: By default that of its create. A sandbox that is already running keeps an expiry that is later. }
        from_disk: { type: boolean, description: "If it is paused, boot its files afresh, without its processes. Any node can do that, whatever the snapshot's platform." }

    SnapshotRequest:
      type: object
      additionalProperties: false
      properties:
        name: { type: string, description: "Up to 80 lower-case letters, digits and `._:/-`. A named snapshot is kept. A name that is in use moves to the new snapshot." }
        disk_only: { type: boolean, description: "Store no memory, so that whatever starts from it boots. The snapshot fails unless the guest writes out its files first." }

    Snapshot:
      type: object
      required: [id, sandbox_id, kind, names, kept, created_at, stored_bytes, template, vcpus, memory_mb, disk_mb, vmm]
      properties:
        id: { type: string }
        sandbox_id: { type: string, description: "The sandbox that took it, which may have ended." }
        parent: { type: string, description: "The snapshot that the sandbox had last taken or started from, which may be gone." }
        kind: { type: string, description: "Why it was taken: `manual`, `rolling`, `pause`, `fork`, `checkpoint`, `undo` for what a rewind left behind, or `crash` for the disk of a VM that died." }
        names: { type: array, items: { type: string } }
        kept: { type: boolean, description: "It stays until it is deleted. The others are thinned as they age." }
        disk_only: { type: boolean, description: "It has no memory, so whatever starts from it boots, on any platform." }
        kept_until: { type: string, format: date-time, description: "The latest time at which it is deleted, if its sandbox has ended." }
        created_at: { type: string, format: date-time }
        stored_bytes: { type: integer, format: int64, description: What it added to the store. }
        template: { type: string }
        vcpus: { type: integer, x-go-name: VCPUs }
        memory_mb: { type: integer }
        disk_mb: { type: integer }
        vmm: { type: string, x-go-name: VMM }
        platform: { type: string, description: The VMM's release and the processor that a node needs to load it. }

    SnapshotList:
      type: object
      required: [snapshots]
      properties:
        snapshots: { type: array, items: { $ref: "#/components/schemas/Snapshot" } }
        next_cursor: { type: string, description: Absent on the last page. }

    History:
      type: object
      required: [snapshots, state]
      properties:
        snapshots: { type: array, items: { $ref: "#/components/schemas/Snapshot" }, description: Oldest first. Here `parent` is the nearest ancestor that is left. }
        head: { type: string, description: The snapshot that the sandbox last took or started from. }
        origin: { type: string, description: The snapshot that the sandbox was forked or created from. It may be gone. }
        state: { type: string, description: The sandbox's. }

    RewindRequest:
      description: Give exactly one. A time means the sandbox's last snapshot at or before it.
      type: object
      additionalProperties: false
      properties:
        snapshot: { type: string, description: The id or name of one of the sandbox's own. }
        time: { type: string, format: date-time }
        seconds_ago: { type: integer, minimum: 1, description: By the server's clock. }

    Rewound:
      type: object
      required: [sandbox, to, undo, outbound]
      properties:
        sandbox: { $ref: "#/components/schemas/Sandbox" }
        to: { $ref: "#/components/schemas/Snapshot" }
        undo: { type: string, description: The snapshot of the state that was left behind. A rewind to it undoes this one. }
        outbound: { $ref: "#/components/schemas/Outbound" }

    Outbound:
      description: What the sandbox sent out since the snapshot, which no rewind takes back.
      type: object
      required: [count, hosts, latest]
      properties:
        count: { type: integer, description: A connection that the gateway does not read counts as one request. }
        hosts:
          description: The counts by `HOST:PORT`. They add up to less than `count` if the sandbox reached too many hosts to name.
          type: object
          additionalProperties: { type: integer }
        open:
          description: The hosts to which connections were open at the snapshot. What those carried since is not counted.
          type: array
          items: { type: string }
        incomplete: { type: boolean, description: "The counts may be too low: a node or its log was lost, or an older yurt did the counting." }
        latest: { type: array, items: { $ref: "#/components/schemas/Decision" }, description: "The last of them, oldest first. There may be fewer than `count`." }

    ForkRequest:
      type: object
      additionalProperties: false
      required: [from]
      properties:
        from: { type: string, description: "The id of a running or paused sandbox, or a snapshot's id or name." }
        count: { type: integer, minimum: 1, maximum: 100, default: 1 }
        timeout_seconds: { type: integer, minimum: 1, default: 300 }
        metadata: { type: object, additionalProperties: { type: string }, description: Laid over the source's. }
        lifecycle: { $ref: "#/components/schemas/LifecycleRequest" }

    Fork:
      description: Each fork succeeds or fails alone.
      type: object
      properties:
        sandbox: { allOf: [{ $ref: "#/components/schemas/Sandbox" }], x-go-type-skip-optional-pointer: false }
        error: { allOf: [{ $ref: "#/components/schemas/Error" }], x-go-type-skip-optional-pointer: false }
        dropped_headers: { type: array, items: { type: string }, description: "The hosts whose header rules it did not inherit, because another key set them or its source no longer has them." }

    ForkList:
      type: object
      required: [snapshot, forks]
      properties:
        snapshot: { type: string, description: The one that they all started from. }
        forks: { type: array, items: { $ref: "#/components/schemas/Fork" } }

    DiffRequest:
      description: A point is a snapshot's id or name, or a sandbox's id for its state now. Both must have grown from one template.
      type: object
      additionalProperties: false
      required: [from]
      properties:
        from: { type: string }
        to: { type: string, description: "By default the sandbox that took `from`, now." }

    Diff:
      type: object
      required: [from, to, total, changes]
      properties:
        from: { type: string, description: The snapshot that was read. For a running sandbox it is a new checkpoint. }
        to: { type: string }
        total: { type: integer, description: "How many paths differ. `changes` stops at 10,000, or sooner if they are long." }
        changes: { type: array, items: { $ref: "#/components/schemas/FileChange" }, description: In the order of their paths. }

    FileChange:
      description: The guest chooses all of it.
      type: object
      required: [path, change]
      properties:
        path: { type: string }
        raw_path: { type: string, format: byte, description: "The path in base64, if it is not UTF-8 and so `path` is not exact." }
        change: { type: string, description: "`added`, `changed` or `deleted`." }
        before: { $ref: "#/components/schemas/FileState" }
        after: { $ref: "#/components/schemas/FileState" }

    FileState:
      type: object
      required: [type, mode, uid, gid, size]
      x-go-type-skip-optional-pointer: false
      properties:
        type: { type: string, description: "`file`, `directory`, `symlink` or `other`." }
        mode: { type: string, description: The permissions in octal. }
        uid: { type: integer, format: int64, x-go-name: UID }
        gid: { type: integer, format: int64, x-go-name: GID }
        size: { type: integer, format: int64 }
        digest: { type: string, description: "Equal for equal content, or equal targets of links." }

    Rewrapped:
      type: object
      required: [keys]
      properties:
        keys: { type: integer, description: How many data keys there are. }

    BuildRequest:
      description: The size is that of the build's sandboxes, and the default of the template's. What is left out is the base's, or the pool's.
      type: object
      additionalProperties: false
      required: [template, recipe]
      properties:
        template: { type: string, description: "NAME[:TAG]. With no tag here or in `tags`, the build gets `latest`." }
        tags: { type: array, items: { type: string } }
        shared: { type: boolean, default: false, description: Let every tenant use it. Only the operator's tenant may. }
        recipe: { $ref: "#/components/schemas/Recipe" }
        vcpus: { type: integer, x-go-name: VCPUs }
        memory_mb: { type: integer }
        disk_mb: { type: integer }
        pool: { type: string, description: Gives the build's sandboxes their placement and their widest policy. }
        egress: { $ref: "#/components/schemas/Egress" }
        no_cache: { type: boolean, default: false, description: Run every step. }

    Recipe:
      type: object
      additionalProperties: false
      required: [base]
      properties:
        stages:
          description: Built first, in order, only for the files that later steps copy from them. Their steps count towards the 200.
          type: array
          maxItems: 20
          items: { $ref: "#/components/schemas/Stage" }
        base: { $ref: "#/components/schemas/Base" }
        steps: { type: array, maxItems: 200, items: { $ref: "#/components/schemas/Step" } }
        escape:
          type: string
          description: |
            `$NAME` and `${NAME:-default}` are expanded in variables, directories, users and a copy's destination.
            With a backslash or a backtick here, those are written as in a Dockerfile that has this escape character.
            Otherwise quotes and backslashes are text, and only `\$` is an escape.
        entrypoint: &program
          description: A program and its arguments. Absent keeps the base's, and empty removes it.
          type: array
          items: { type: string }
          x-omitempty: false
          x-omitzero: true
        cmd: *program
        start: *program
        ready: *program
        no_systemd: { type: boolean, default: false, description: "Do not boot systemd, though the template has it." }

    Stage:
      type: object
      additionalProperties: false
      required: [name, base]
      properties:
        name: { type: string }
        base: { $ref: "#/components/schemas/Base" }
        steps: { type: array, items: { $ref: "#/components/schemas/Step" } }

    Base:
      description: Give exactly one of `image`, `archive`, `template` and `sandbox`.
      type: object
      additionalProperties: false
      properties:
        image: { type: string, description: "An image in a registry, or `scratch` for no files." }
        registry_secret: { type: string, description: The name of the secret to log in to it with. }
        archive: { type: string, description: "An upload that `docker save` wrote, or an OCI layout." }
        template: { type: string, description: "A built-in one, NAME[:TAG] or a build's id." }
        sandbox: { type: string, description: "A running one. Its files are taken, and not its processes." }

    Step:
      description: Give exactly one of `run`, `copy`, `env`, `arg`, `workdir` and `user`.
      type: object
      additionalProperties: false
      properties:
        run: { $ref: "#/components/schemas/RunStep" }
        copy: { $ref: "#/components/schemas/CopyStep" }
        env: { type: array, items: { $ref: "#/components/schemas/Variable" }, description: For later steps and for the template. }
        arg: { type: array, items: { $ref: "#/components/schemas/Variable" }, description: For later steps alone. }
        workdir: { type: string, x-go-name: WorkDir, description: It is made if it is missing. }
        user: { $ref: "#/components/schemas/UserStep" }
        text: { type: string, description: How the log and errors name the step. }
        force: { type: boolean, default: false, description: "Run this step and all after it, cached or not." }

    RunStep:
      description: A command that must exit with 0. Give `shell` or `argv`.
      type: object
      additionalProperties: false
      x-go-type-skip-optional-pointer: false
      properties:
        shell: { type: string, description: A line for /bin/sh. }
        argv: { type: array, items: { type: string } }
        user: { type: string, description: Runs this one command in place of the current user. }
        caches: { type: array, maxItems: 20, items: { $ref: "#/components/schemas/Cache" } }
        optional: { type: boolean, description: "If the command fails, the build goes on with the files as they were before it. Each build tries it again." }

    Cache:
      description: A directory that the steps of a stage share, and that is no part of the result.
      type: object
      additionalProperties: false
      required: [target]
      properties:
        target: { type: string, description: Where the command finds it. What is there already is hidden meanwhile. }
        id: { type: string, description: Tells which caches are the same. The target by default. }
        uid: { type: integer, minimum: 0, x-go-name: UID }
        gid: { type: integer, minimum: 0, x-go-name: GID }
        mode: { type: integer, minimum: 0, maximum: 511, description: "By default 493, which is 0755." }

    CopyStep:
      description: Puts files into the guest, by Docker's rules. Give `upload` or `stage`.
      type: object
      additionalProperties: false
      required: [to]
      x-go-type-skip-optional-pointer: false
      properties:
        upload: { type: string, description: "A tar archive, gzipped or not." }
        stage: { type: string, description: "An earlier stage, whose files keep their owners and modes." }
        sources: { type: array, items: { type: string }, description: Paths or patterns in it. All of an upload by default. }
        to: { type: string }
        owner: { type: string, description: "USER or USER:GROUP. By default root, or with `as_user` the current user." }
        as_user: { type: boolean, default: false }
        mode: { type: integer, minimum: 0, maximum: 511, x-go-type-skip-optional-pointer: false, description: Replaces the permissions. 493 is 0755. }

    UserStep:
      description: The user of later steps, and the template's.
      type: object
      additionalProperties: false
      required: [name]
      x-go-type-skip-optional-pointer: false
      properties:
        name: { type: string, description: "A name or a number, with or without `:GROUP`." }
        create: { type: boolean, default: false, description: "Add the account if it is missing, with a home and the right to sudo." }

    Variable:
      type: object
      additionalProperties: false
      required: [name, value]
      properties:
        name: { type: string }
        value: { type: string }
        literal: { type: boolean, default: false, description: Expand nothing in the value. }

    Build:
      description: Lists leave out `recipe`, `settings`, `image` and `failure`. So does a shared build, except for its operator.
      type: object
      required: [id, template, status, shared, created_at, steps, cached_steps, stored_bytes]
      properties:
        id: { type: string }
        template: { type: string }
        status: { type: string, description: "`waiting` (for E2B's SDK to start it), `building`, `ready` or `failed`." }
        shared: { type: boolean }
        key_id: { type: string, description: The key that asked for it. }
        vcpus: { type: integer, x-go-name: VCPUs }
        memory_mb: { type: integer }
        disk_mb: { type: integer }
        created_at: { type: string, format: date-time }
        ended_at: { type: string, format: date-time }
        steps: { type: integer }
        cached_steps: { type: integer, description: How many steps did not have to run. }
        stored_bytes: { type: integer, format: int64, description: What it added to the store. }
        image: { type: string, description: The digest of the image that it began with. }
        recipe: { allOf: [{ $ref: "#/components/schemas/Recipe" }], x-go-type-skip-optional-pointer: false }
        settings: { $ref: "#/components/schemas/Settings" }
        failure: { $ref: "#/components/schemas/BuildFailure" }

    Settings:
      description: What a ready build says about its sandboxes, beside their files.
      type: object
      x-go-type-skip-optional-pointer: false
      properties:
        env: { type: object, additionalProperties: { type: string } }
        user: { type: string }
        workdir: { type: string, x-go-name: WorkDir }
        entrypoint: { type: array, items: { type: string } }
        cmd: { type: array, items: { type: string } }
        start: { type: array, items: { type: string }, description: Is already running in each new sandbox. }
        ready: { type: array, items: { type: string }, description: Had succeeded by then. }
        systemd: { type: boolean, description: Has started the enabled services. }

    BuildFailure:
      type: object
      required: [code, message]
      x-go-type-skip-optional-pointer: false
      properties:
        phase: { type: string, description: "`base`, `step` or `finalize`. Absent if that is unknown." }
        step: { type: integer, description: "Its number, from 1." }
        code: { type: string, description: One of Error's. }
        message: { type: string, description: Names the step too. }
        output: { type: array, items: { type: string }, description: The last lines that the step printed. }

    BuildLog:
      type: object
      required: [entries, next_offset, done]
      properties:
        entries: { type: array, items: { $ref: "#/components/schemas/BuildLogEntry" } }
        next_offset: { type: integer }
        done: { type: boolean, description: "The build has ended, and no entry follows." }

    BuildLogEntry:
      type: object
      required: [time, level, message]
      properties:
        time: { type: string, format: date-time }
        level: { type: string, description: "`info`, `warn` or `error`." }
        step: { type: integer, description: Absent before the first step and after the last. }
        output: { type: boolean, description: A command printed the line. The others are yurt's. }
        message: { type: string }

    Template:
      type: object
      required: [name, built_in, shared, tags, builds]
      properties:
        name: { type: string }
        built_in: { type: boolean, description: The nodes make it themselves. It has no tags and no builds. }
        shared: { type: boolean, description: It is the operator's. One of the tenant's own with that name hides it. }
        tags: { type: array, items: { $ref: "#/components/schemas/Tag" } }
        builds: { type: array, items: { $ref: "#/components/schemas/Build" }, description: Newest first. }

    Tag:
      type: object
      required: [tag, build, set_at]
      properties:
        tag: { type: string }
        build: { type: string }
        set_at: { type: string, format: date-time }

    TemplateList:
      type: object
      required: [templates]
      properties:
        templates: { type: array, items: { $ref: "#/components/schemas/Template" } }

    TagRequest:
      type: object
      additionalProperties: false
      required: [tags]
      properties:
        tags: { type: array, minItems: 1, maxItems: 20, items: { type: string } }

    SecretRequest:
      type: object
      additionalProperties: false
      required: [value, hosts]
      properties:
        value: { type: string, format: password }
        hosts: { type: array, minItems: 1, items: { type: string }, description: "Where it may be sent: names, wildcards or addresses, each with an optional port." }
        methods: { type: array, items: { type: string }, description: Any by default. }
        paths: { type: array, items: { type: string }, description: Any by default. `*` matches any text. }
        scheme: { type: string, default: bearer, description: "`bearer`, `basic`, `header`, `query`, `sigv4` or `placeholder`." }
        username: { type: string, description: "For `basic`, and the access key id for `sigv4`." }
        header: { type: string, description: "For `header`, or where a `placeholder` may stand." }
        param: { type: string, description: "For `query`, or where a `placeholder` may stand." }
        region: { type: string, description: For `sigv4`. }
        service: { type: string, description: For `sigv4`. }

    Secret:
      type: object
      required: [name, version, hosts, scheme, external, created_at, updated_at]
      properties:
        name: { type: string }
        version: { type: integer }
        hosts: { type: array, items: { type: string } }
        methods: { type: array, items: { type: string } }
        paths: { type: array, items: { type: string } }
        scheme: { type: string }
        username: { type: string }
        header: { type: string }
        param: { type: string }
        region: { type: string }
        service: { type: string }
        external: { type: boolean, description: "It was made in Vault, and only Vault can change or delete it." }
        created_at: { type: string, format: date-time }
        updated_at: { type: string, format: date-time }

    SecretList:
      type: object
      required: [secrets]
      properties:
        secrets: { type: array, items: { $ref: "#/components/schemas/Secret" } }
