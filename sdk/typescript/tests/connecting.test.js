import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chmodSync, mkdirSync, readFileSync } from "node:fs";
import { createServer as createWebServer } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { createServer as createTlsServer } from "node:tls";

import { Client, UnreachableError } from "stockade";

import { listening, remote } from "./harness/fixtures.js";
import { program } from "./harness/programs.js";
import { dataDir, folder } from "./harness/scratch.js";
import { endServer, serverOf } from "./harness/servers.js";

const HELLO = `
  import { Sandbox } from "stockade";
  try {
    const sandbox = await Sandbox.create();
    process.stdout.write((await sandbox.run("echo hi")).stdout);
  } catch (error) {
    console.log(error.code, error.message);
  }`;

async function hello(env) {
  const { stdout, stderr, code } = await program(HELLO, { env }).ended;
  assert.deepEqual([stderr, code], ["", 0]);
  return stdout;
}

test("programs start the local server, also at once, and again after it has ended", async () => {
  const data = dataDir();
  const env = { STOCKADE_DATA_DIR: data };
  assert.deepEqual(await Promise.all([hello(env), hello(env)]), ["hi\n", "hi\n"]);
  const local = new Client({ dataDir: data });
  assert.deepEqual(await local.sandboxes.list(), []);
  await endServer(data);
  assert.deepEqual(await local.sandboxes.list(), []);
  assert(serverOf(data));
});

test("without the command line, the error says what to install", async () => {
  assert.match(await hello({ STOCKADE_DATA_DIR: dataDir(), PATH: folder() }), /^cli_not_installed .*PATH/);
});

test("a local server that cannot start says why", async () => {
  const broken = new Client({ dataDir: folder({ "config.toml": "no_such_key = 1" }) });
  await assert.rejects(broken.sandboxes.list(), { name: "UnreachableError", message: /no_such_key/ });
});

test("a socket that another user could have made is not used", async () => {
  const data = folder();
  mkdirSync(join(data, "run"));
  chmodSync(join(data, "run"), 0o777);
  await assert.rejects(new Client({ dataDir: data }).sandboxes.list(), { name: "PermissionDeniedError" });
});

test("an ssh:// URL runs `stockade dial` on that host", async () => {
  const bin = folder({ ssh: '#!/bin/sh\necho "$*" > "$0.arguments"; shift $(($# - 2)); exec "$@"\n' });
  assert.equal(await hello({ STOCKADE_URL: "ssh://me@host.test:2222", PATH: `${bin}:${process.env.PATH}` }), "hi\n");
  assert.match(readFileSync(join(bin, "ssh.arguments"), "utf8"), / -- ssh:\/\/me@host\.test:2222 stockade dial\n$/);
});

test("a failure of ssh is reported, and not tried again", async () => {
  const bin = folder({ ssh: '#!/bin/sh\necho tried >> "$0.log"; echo "Permission denied" >&2; exit 255\n' });
  const said = await hello({ STOCKADE_URL: "ssh://host.test", PATH: `${bin}:${process.env.PATH}` });
  assert.equal(said, "unreachable cannot reach ssh://host.test: Permission denied\n");
  assert.equal(readFileSync(join(bin, "ssh.log"), "utf8"), "tried\n");
});

test("an https:// URL needs a certificate that is trusted", async (t) => {
  const cwd = folder();
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test";
  execFileSync("openssl", [...request.split(" "), "-addext", "subjectAltName=IP:127.0.0.1"], { cwd, stdio: "pipe" });
  const [key, cert] = ["key", "cert"].map((name) => readFileSync(join(cwd, name)));
  const front = createTlsServer({ key, cert }, (outer) => {
    const inner = connect(new URL(remote.url).port, "127.0.0.1");
    outer
      .on("error", () => {})
      .on("close", () => inner.destroy())
      .pipe(inner)
      .pipe(outer);
  });
  const url = `https://127.0.0.1:${await listening(t, front)}`;
  await assert.rejects(new Client({ ...remote, url, retries: 0 }).sandboxes.list(), { message: /self.signed/ });
  const env = { STOCKADE_URL: url, STOCKADE_API_KEY: remote.apiKey, NODE_EXTRA_CA_CERTS: join(cwd, "cert") };
  assert.equal(await hello(env), "hi\n");
});

test("the key for one server is not sent to another", async (t) => {
  const keys = [];
  const other = createWebServer((request, response) => {
    keys.push(request.headers.authorization);
    response.end("<html>");
  });
  const url = `http://127.0.0.1:${await listening(t, other)}`;
  Object.assign(process.env, { STOCKADE_URL: remote.url, STOCKADE_API_KEY: remote.apiKey });
  const stranger = new Client({ url, retries: 0 });
  delete process.env.STOCKADE_URL;
  delete process.env.STOCKADE_API_KEY;
  await assert.rejects(stranger.sandboxes.list(), UnreachableError);
  assert.deepEqual(keys, [undefined]);
});

test("closing a client ends its calls in hand", async () => {
  const closing = new Client();
  const sandbox = await closing.sandboxes.connect("shared");
  const events = sandbox.stream("sleep 5");
  await events.next();
  closing.close();
  await assert.rejects(events.next(), { code: "client_closed" });
  await assert.rejects(sandbox.info(), { code: "client_closed" });
});

test("bad settings are refused at once", () => {
  const urls = ["localhost:7700", "ftp://host.test", "http://a:b@host.test", "ssh://-oProxyCommand=x", "ssh://a;b"];
  for (const options of [
    ...urls.map((url) => ({ url })),
    { apiKey: "stk_1\nx" },
    { retries: -1 },
    { api_key: "stk_1" },
  ]) {
    assert.throws(() => new Client(options), { code: "invalid_request" }, JSON.stringify(options));
  }
});
