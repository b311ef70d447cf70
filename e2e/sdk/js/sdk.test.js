// The JavaScript SDK against real sandboxes. The Go tests in e2e/ run this, with the variables of `yurt env`.
import assert from 'node:assert/strict'
import { randomBytes, randomUUID } from 'node:crypto'
import { readFile } from 'node:fs/promises'
import { after, before, test } from 'node:test'

import * as e2b from 'e2b'

const { Sandbox, Secret } = e2b
// Generous, since emulated guests on a busy machine are slow.
const patience = 240_000
const metadata = { run: randomUUID(), 'odd key': 'a b&c=d%20é+' }
const oddNames = ['a b', "it's", 'say "hi"', 'two\nlines', 'x\\y', '日本語 файл']

let sandbox
const sh = async (script, options) => (await sandbox.commands.run(script, { timeoutMs: patience, ...options })).stdout.trim()
const refusal = (type) => (error) => error instanceof type && error.message.includes('not supported by yurt: ')

before(async () => {
  const network = { allowPublicTraffic: false }
  sandbox = await Sandbox.create({ metadata, network, envs: { LAYER: 'sandbox' }, timeoutMs: 1_800_000, requestTimeoutMs: patience })
})
after(() => sandbox?.kill())

test('info, list, timeout, connect and metrics', async () => {
  const before = await sandbox.getInfo()
  assert.deepEqual([before.metadata, before.state, before.templateId], [metadata, 'running', 'base'])
  await sandbox.setTimeout(1_200_000)
  assert.ok((await sandbox.getInfo()).endAt < before.endAt)
  const pages = Sandbox.list({ query: { metadata, state: ['running'] } })
  assert.deepEqual((await pages.nextItems()).map((info) => info.sandboxId), [sandbox.sandboxId])
  assert.equal(pages.hasNext, false)
  assert.equal(await (await Sandbox.connect(sandbox.sandboxId)).isRunning(), true)
  assert.ok((await sandbox.getMetrics()).at(-1).memTotal > 0)
  assert.deepEqual(await Sandbox.list({ query: { metadata, state: ['paused'] }, limit: 1 }).nextItems(), [])
  await assert.rejects(Sandbox.create({ apiKey: 'e2b_' + '0'.repeat(40) }), e2b.AuthenticationError)
  await assert.rejects(Sandbox.create('no-such-template'), e2b.SandboxError)
})

test('commands', async () => {
  assert.equal(await sh('echo $(whoami) $PWD $LAYER $A', { user: 'root', cwd: '/tmp', envs: { A: 'b' } }), 'root /tmp sandbox b')
  let streamed = ''
  await assert.rejects(
    sh('echo 日本; echo err >&2; exit 7', { onStdout: (text) => void (streamed += text) }),
    (error) => error instanceof e2b.CommandExitError && error.exitCode === 7 && error.stderr === 'err\n',
  )
  assert.equal(streamed, '日本\n')
  await assert.rejects(sh('sleep 600', { timeoutMs: 1000 }), e2b.TimeoutError)
  await assert.rejects(sh('true', { cwd: '/no/such' }), e2b.InvalidArgumentError)
  await assert.rejects(sh('true', { user: 'nobody-at-all' }), e2b.AuthenticationError)
})

test('background commands, input and reconnecting', async () => {
  const { commands } = sandbox
  const cat = await commands.run('cat', { background: true, stdin: true, timeoutMs: 0 })
  await cat.disconnect()
  assert.ok((await commands.list()).some(({ pid }) => pid === cat.pid))
  const again = await commands.connect(cat.pid, { timeoutMs: patience })
  await commands.sendStdin(cat.pid, 'one ')
  const input = commands.streamInput(cat.pid)
  await input.send('two')
  await input.close()
  await commands.closeStdin(cat.pid)
  assert.equal((await again.wait()).stdout, 'one two')
  await assert.rejects(commands.sendStdin(cat.pid, 'late'), e2b.NotFoundError)

  const sleeper = await commands.run('sleep 600', { background: true })
  assert.deepEqual([await sleeper.kill(), await sleeper.kill()], [true, false])
  await assert.rejects(sleeper.wait(), e2b.CommandExitError)
})

test('terminal', async () => {
  let screen = ''
  const onData = (bytes) => void (screen += Buffer.from(bytes))
  const first = await sandbox.pty.create({ cols: 80, rows: 24, onData() {}, timeoutMs: patience })
  await first.disconnect()
  const terminal = await sandbox.pty.connect(first.pid, { onData, timeoutMs: patience })
  await sandbox.pty.resize(terminal.pid, { cols: 120, rows: 40 })
  await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size; '))
  const input = sandbox.pty.streamInput(terminal.pid)
  await input.send(Buffer.from('exit\n'))
  await input.close()
  await terminal.wait()
  assert.match(screen, /40 120/)
  assert.equal(await sandbox.pty.kill(terminal.pid), false)
  await assert.rejects(sandbox.pty.resize(terminal.pid, { cols: 1, rows: 1 }), e2b.NotFoundError)
})

test('files', async () => {
  const { files } = sandbox
  const blob = randomBytes(1 << 20)
  for (const [data, options] of [[new Blob([blob])], [new Blob([blob]), { gzip: true }], [new Blob([blob]).stream()]]) {
    await files.write('blob', data, options)
    assert.ok(blob.equals(await files.read('blob', { format: 'bytes' })))
    await files.remove('blob')
  }
  await files.write(oddNames.map((name) => ({ path: `odd/${name}`, data: name })))
  await files.rename('odd', 'moved')
  assert.deepEqual((await files.list('moved')).map(({ name }) => name), oddNames)
  assert.equal(await new Response(await files.read('moved/two\nlines', { format: 'stream' })).text(), 'two\nlines')
  const { size, owner, type } = await files.getInfo('moved/a b')
  assert.deepEqual([size, owner, type], [3, 'user', e2b.FileType.FILE])
  assert.deepEqual([await files.makeDir('made'), await files.makeDir('made'), await files.exists('odd')], [true, false, false])
  assert.match(await files.read('/proc/version'), /^Linux .*\n$/)
  await assert.rejects(files.read('missing'), e2b.FileNotFoundError)
  await assert.rejects(files.list('missing'), e2b.FileNotFoundError)
  await assert.rejects(files.read('made'), e2b.InvalidArgumentError)
  await assert.rejects(files.write('file', '', { user: 'nobody-at-all' }), e2b.AuthenticationError)
  await assert.rejects(files.write('/dev/full', 'text'), e2b.NotEnoughSpaceError)
  await files.writeFiles([{ path: '/tmp/owned', data: 'text' }], { user: 'root', metadata: { a: 'b' } })
  const owned = await files.getInfo('/tmp/owned')
  assert.deepEqual([owned.owner, owned.metadata], ['root', { a: 'b' }])
  assert.equal(await (await files.read('/tmp/owned', { format: 'blob', gzip: true })).text(), 'text')
})

test('watch', { timeout: patience }, async () => {
  await sandbox.files.makeDir('watched/sub')
  const { promise, resolve } = Promise.withResolvers()
  const onEvent = (event) => event.type === e2b.FilesystemEventType.WRITE && resolve(event.name)
  const watch = await sandbox.files.watchDir('watched', onEvent, { recursive: true, timeoutMs: 0 })
  await sandbox.files.write('watched/sub/file', 'text')
  assert.equal(await promise, 'sub/file')
  await watch.stop()
  await assert.rejects(sandbox.files.watchDir('missing', onEvent), e2b.FileNotFoundError)
})

test('signed URLs', async () => {
  const body = new FormData()
  body.append('file', new Blob(['signed']))
  assert.equal((await fetch(await sandbox.uploadUrl('a+b c'), { method: 'POST', body })).status, 200)
  assert.equal(await (await fetch(await sandbox.downloadUrl('a+b c', { useSignatureExpiration: 600 }))).text(), 'signed')
  assert.equal((await fetch(await sandbox.downloadUrl('a+b c', { useSignatureExpiration: -10 }))).status, 401)
})

test('git', async () => {
  await sandbox.git.init('repo', { initialBranch: 'main' })
  await sandbox.files.write('repo/file', 'text')
  await sandbox.git.add('repo')
  await sandbox.git.commit('repo', 'first', { authorName: 'Test', authorEmail: 'test@example.com' })
  const { currentBranch, isClean } = await sandbox.git.status('repo')
  assert.deepEqual([currentBranch, isClean], ['main', true])
  await assert.rejects(sandbox.git.pull('repo'), e2b.GitUpstreamError)
  await sandbox.git.clone('/home/user/repo', { path: 'clone' })
  await sandbox.git.createBranch('clone', 'topic')
  await sandbox.git.push('clone', { remote: 'origin', branch: 'topic' })
  assert.deepEqual((await sandbox.git.branches('repo')).branches, ['main', 'topic'])
})

test('a port', { timeout: patience }, async () => {
  await sandbox.files.write('server.py', await readFile(new URL('../server.py', import.meta.url), 'utf8'))
  const { promise, resolve } = Promise.withResolvers()
  const server = await sandbox.commands.run('python3 server.py 8000', { background: true, timeoutMs: 0, onStdout: resolve })
  await promise
  await server.disconnect()
  const url = process.env.E2B_SANDBOX_URL ?? `https://${sandbox.getHost(8000)}`
  const headers = { 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': '8000' }
  assert.equal((await fetch(url, { headers })).status, 403)
  headers['E2B-Traffic-Access-Token'] = sandbox.trafficAccessToken
  assert.equal((await (await fetch(`${url}/page`, { headers })).json()).path, '/page')
})

test('secrets and network settings', async () => {
  const { name } = await Secret.create(metadata.run, 'value')
  const rules = { 'js.e2b.example': [{ transform: { headers: { Key: Secret.fill(name) } } }] }
  await sandbox.updateNetwork({ allowOut: ['js.e2b.example'], denyOut: [e2b.ALL_TRAFFIC], rules })
  assert.deepEqual((await sandbox.getInfo()).network.allowOut, ['js.e2b.example'])
  assert.equal(await Secret.destroy(name), true)
  await assert.rejects(Secret.getInfo(name), e2b.SecretNotFoundError)
})

test('what yurt lacks', async () => {
  await assert.rejects(e2b.Volume.create('name'), refusal(e2b.VolumeError))
})

test('kill', async () => {
  const running = await sandbox.commands.run('sleep 600', { background: true, timeoutMs: 0 })
  assert.deepEqual([await sandbox.kill(), await sandbox.kill(), await sandbox.isRunning()], [true, false, false])
  await assert.rejects(running.wait(), (error) => error instanceof e2b.SandboxNotRunningError && /was killed/.test(error.message))
  await assert.rejects(sh('true'), e2b.SandboxNotRunningError)
  await assert.rejects(sandbox.getInfo(), e2b.SandboxNotFoundError)
})
