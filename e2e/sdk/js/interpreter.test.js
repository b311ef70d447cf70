// The code interpreter, through its JavaScript SDK. The Go test makes the sandbox, with the variable GIVEN.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { NotFoundError, Sandbox, TimeoutError } from '@e2b/code-interpreter'

// Generous, since emulated guests on a busy machine are slow.
const patience = 240_000
const options = { timeoutMs: 1_800_000, requestTimeoutMs: patience }
const box = await Sandbox.connect(process.env.INTERPRETER_ID, options)

async function run(code, more = {}, sandbox = box) {
  const execution = await sandbox.runCode(code, { timeoutMs: patience, ...more })
  assert.equal(execution.error?.traceback, undefined)
  return execution
}

test('a variable is kept, also after a cell that timed out', async () => {
  await run('kept = 41')
  await assert.rejects(box.runCode('while True: pass', { timeoutMs: 2000 }), TimeoutError)
  assert.equal((await run('kept + 1')).text, '42')
})

test('a PNG, a chart and a DataFrame', async () => {
  const { results } = await run("import pandas as pd; table = pd.DataFrame({'n': [1, 2]}); table.plot(); table")
  const plot = results.find((result) => result.png)
  const table = results.find((result) => result.isMainResult)
  assert.equal(Buffer.from(plot.png, 'base64').toString('latin1', 1, 4), 'PNG')
  assert.deepEqual([plot.chart.type, plot.chart.elements[0].points], ['line', [[0, 1], [1, 2]]])
  assert.deepEqual(table.data, { n: [1, 2] })
  assert.match(table.html, /<table/)
})

test('errors', async () => {
  const { error } = await box.runCode('{}["key"]', { timeoutMs: patience })
  assert.deepEqual([error.name, error.value], ['KeyError', "'key'"])
  assert.match(error.traceback, /Traceback/)
  await assert.rejects(box.runCode('1', { language: 'java' }), /not supported by yurt/)
})

test('Bash, JavaScript and the environment', async () => {
  const lines = []
  await run('echo $GIVEN $ONCE', { language: 'bash', envs: { ONCE: 'once' }, onStdout: ({ line }) => lines.push(line) })
  assert.deepEqual(lines, ['at create once\n'])
  assert.deepEqual((await run('[process.env.GIVEN]', { language: 'javascript' })).results[0].json, ['at create'])
})

test('TypeScript', async () => {
  assert.equal((await run('const answer: number = 42; answer', { language: 'ts' })).text, '42')
})

test('contexts', async () => {
  const context = await box.createCodeContext({ language: 'bash', cwd: '/usr' })
  assert.deepEqual((await box.listCodeContexts()).at(-1), { id: context.id, language: 'bash', cwd: '/usr' })
  await run('cd /', { context })
  await box.restartCodeContext(context)
  assert.deepEqual((await run('pwd', { context })).logs.stdout, ['/usr\n'])
  await box.removeCodeContext(context)
  await assert.rejects(box.runCode('pwd', { context }), NotFoundError)
})

test('pause, resume and fork', async (t) => {
  await run('kept = [1]')
  await box.pause()
  await run('kept.append(2)', {}, await Sandbox.connect(box.sandboxId, options))
  const [fork] = await box.fork(options)
  assert.ok(fork instanceof Sandbox, fork)
  t.after(() => fork.kill())
  assert.equal((await run('kept.append(3); kept', {}, fork)).text, '[1, 2, 3]')
  assert.equal((await run('kept')).text, '[1, 2]')
})
