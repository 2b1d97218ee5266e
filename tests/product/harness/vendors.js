// Stands in for Debian's mirror, an npm registry and two vendors' models. Each model asks for one command, then ends.
"use strict";
const fs = require("node:fs");
const http = require("node:http");
const https = require("node:https");
const { execFileSync } = require("node:child_process");
const { gunzipSync } = require("node:zlib");

const COMMAND = "env | grep _API_KEY= > made";
const packages = {};
for (const file of fs.readdirSync("agents").filter((name) => name.endsWith(".tgz"))) {
  const manifest = JSON.parse(execFileSync("tar", ["xzOf", `agents/${file}`, "package/package.json"]));
  const entry = (packages[manifest.name] ??= { name: manifest.name, "dist-tags": {}, versions: {} });
  entry.versions[manifest.version] = { ...manifest, dist: { tarball: `https://npm.test/agents/${file}` } };
  if (!manifest.version.includes("-")) entry["dist-tags"].latest = manifest.version;
}

function anthropic({ tools = [], messages, model }) {
  const isFirst = tools.some((tool) => tool.name === "Bash") && !JSON.stringify(messages).includes('"tool_result"');
  const usage = { input_tokens: 1, output_tokens: 1 };
  const [content_block, delta] = isFirst
    ? [
        { type: "tool_use", id: "toolu_1", name: "Bash", input: {} },
        { type: "input_json_delta", partial_json: JSON.stringify({ command: COMMAND }) },
      ]
    : [
        { type: "text", text: "" },
        { type: "text_delta", text: "all done" },
      ];
  return [
    { type: "message_start", message: { id: `msg_${messages.length}`, role: "assistant", model, content: [], usage } },
    { type: "content_block_start", index: 0, content_block },
    { type: "content_block_delta", index: 0, delta },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: isFirst ? "tool_use" : "end_turn" }, usage },
    { type: "message_stop" },
  ];
}

function openai({ input }) {
  const item = input.some((it) => it.type === "function_call_output")
    ? { type: "message", role: "assistant", content: [{ type: "output_text", text: "all done" }] }
    : { type: "function_call", call_id: "call_1", name: "exec_command", arguments: JSON.stringify({ cmd: COMMAND }) };
  return [
    { type: "response.created", response: { id: "resp_1" } },
    { type: "response.output_item.done", item },
    { type: "response.completed", response: { id: "resp_1" } },
  ];
}

async function serve(request, response) {
  const chunks = [];
  for await (const chunk of request) chunks.push(chunk);
  const path = decodeURIComponent(request.url.split("?")[0]).slice(1);
  const model = request.method === "POST" && { "v1/messages": anthropic, "v1/responses": openai }[path];
  if (model) {
    fs.appendFileSync("keys.log", `${request.headers["x-api-key"] ?? request.headers.authorization}\n`);
    const body = Buffer.concat(chunks);
    const events = model(JSON.parse(request.headers["content-encoding"] === "gzip" ? gunzipSync(body) : body));
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join(""));
  } else if (packages[path]) {
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(packages[path]));
  } else if (path && fs.existsSync(path)) {
    response.writeHead(200, { "content-length": fs.statSync(path).size });
    fs.createReadStream(path).pipe(response);
  } else {
    response.writeHead(request.headers.upgrade ? 426 : 404).end();
  }
}

const tls = { key: fs.readFileSync("vendors.key"), cert: fs.readFileSync("vendors.pem") };
https.createServer(tls, serve).listen(443, () => console.log());
http.createServer(serve).listen(80);
