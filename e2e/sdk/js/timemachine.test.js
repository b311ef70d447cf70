// Pause, connect, snapshots and forks with the JavaScript SDK. A process proves by its memory that it ran on.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { test } from 'node:test'

import { Sandbox, SandboxNotFoundError } from 'e2b'

// Generous, since emulated guests on a busy machine are slow.
const patience = 240_000
const options = { timeoutMs: 1_800_000, requestTimeoutMs: patience }
const count = async (box) => Number((await box.commands.run('echo > ask; cat tell', { timeoutMs: patience })).stdout)

test('pause, connect, fork and snapshots', async (t) => {
  const metadata = { run: randomUUID() }
  const box = await Sandbox.create({ ...options, metadata, lifecycle: { onTimeout: 'pause' } })
  t.after(() => box.kill())
  await box.commands.run('mkfifo ask tell', { timeoutMs: patience })
  const counter = await box.commands.run('while read < ask; do echo $((++n)) > tell; done', { background: true, timeoutMs: 0 })
  await counter.disconnect()
  assert.equal(await count(box), 1)

  assert.deepEqual([await box.pause(), await box.pause()], [true, false])
  const [paused] = await Sandbox.list({ query: { metadata, state: ['paused'] } }).nextItems()
  assert.deepEqual([paused.sandboxId, paused.state], [box.sandboxId, 'paused'])
  assert.equal((await box.getInfo()).lifecycle.onTimeout, 'pause')
  assert.equal(await box.isRunning(), false)
  assert.equal(await count(await Sandbox.connect(box.sandboxId, options)), 2)

  const [fork] = await box.fork(options)
  assert.ok(fork instanceof Sandbox, fork)
  t.after(() => fork.kill())
  assert.deepEqual([await count(fork), await count(fork), await count(box)], [3, 4, 3])

  const snapshot = await fork.createSnapshot({ name: `${metadata.run}:v1` })
  assert.deepEqual(await fork.listSnapshots().nextItems(), [snapshot])
  await fork.kill()
  await assert.rejects(fork.pause(), SandboxNotFoundError)
  const copy = await Sandbox.create(snapshot.snapshotId, options)
  t.after(() => copy.kill())
  assert.equal(await count(copy), 5)
  assert.deepEqual([await Sandbox.deleteSnapshot(snapshot.snapshotId), await Sandbox.deleteSnapshot(snapshot.snapshotId)], [true, false])
})
