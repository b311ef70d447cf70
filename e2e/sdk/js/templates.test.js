// A template is built, used, built again from the cache, and kept through a failure.
import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { test } from 'node:test'
import { promisify } from 'node:util'

import { BuildError, Sandbox, Template, waitForFile } from 'e2b'

// Generous, since emulated guests on a busy machine are slow.
const patience = 240_000

test("a template's life", async (t) => {
  const name = `js-${randomUUID()}`
  const context = mkdtempSync(join(tmpdir(), 'context-'))
  t.after(() => rmSync(context, { recursive: true }))
  mkdirSync(join(context, 'src'))
  writeFileSync(join(context, 'src', 'name'), name)
  const steps = () => Template({ fileContextPath: context }).fromTemplate('slim').copy('src', 'app').runCmd('cp /home/user/app/name /etc/name', { user: 'root' })
  let log = []
  const onBuildLogs = (entry) => log.push(entry.message)
  const marks = () => log.flatMap((line) => line.match(/^Step \S+ \((\w+)\)/)?.[1] ?? [])

  const service = 'mkfifo ask tell; touch up; while read < ask; do cat /etc/name > tell; done'
  const built = await Template.build(steps().setStartCmd(service, waitForFile('up')), `${name}:v1`, { onBuildLogs })
  assert.deepEqual([built.tags, marks()], [['v1'], ['run', 'run']])

  log = []
  await assert.rejects(Template.build(steps().runCmd('exit 3'), `${name}:v1`, { onBuildLogs }), (error) => {
    assert.ok(error instanceof BuildError, error)
    assert.match(error.message, /step 3 \(RUN exit 3\) failed/)
    return true
  })
  assert.deepEqual(marks(), ['cached', 'cached', 'run'])

  assert.equal((await Template.assignTags(`${name}:v1`, 'default')).buildId, built.buildId)
  const box = await Sandbox.create(name, { requestTimeoutMs: patience })
  t.after(() => box.kill())
  assert.equal((await box.commands.run('echo > ask; cat tell', { timeoutMs: patience })).stdout, name)

  const cli = (...args) => promisify(execFile)(process.execPath, ['node_modules/.bin/e2b', 'template', ...args])
  assert.match((await cli('list')).stdout, new RegExp(name))
  await box.kill()
  await cli('delete', '--yes', name)
  assert.equal(await Template.exists(name), false)
})
