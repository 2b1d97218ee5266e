// Stands before a registry on port 5000. On 5001 it wants a token, which takes the password; on 5002 it is unreliable.
// It logs each request for a blob to `blobs.log`.
"use strict";
const fs = require("node:fs");
const http = require("node:http");

const LOGIN = `Basic ${Buffer.from("me:hunter2").toString("base64")}`;
const tries = new Map();
let tokens = 0;

function forward(request, response, send) {
  if (request.url.includes("/blobs/")) {
    fs.appendFileSync("blobs.log", `${request.url.split(":").pop()} ${request.headers.range ?? ""}\n`);
  }
  const headers = { ...request.headers, authorization: LOGIN };
  http.get({ host: "127.0.0.1", port: 5000, path: request.url, headers }, async (reply) => {
    const chunks = [];
    for await (const chunk of reply) chunks.push(chunk);
    response.writeHead(reply.statusCode, reply.headers);
    send(Buffer.concat(chunks));
  });
}

function guarded(request, response) {
  if (request.url.startsWith("/token")) {
    if (request.headers.authorization !== LOGIN) response.writeHead(401).end('{"details": "incorrect password"}');
    else if (tokens++ === 0) response.writeHead(503).end("busy");
    else response.end('{"token": "granted"}');
  } else if (request.headers.authorization === "Bearer granted") {
    forward(request, response, (body) => response.end(body));
  } else {
    response.writeHead(401, { "www-authenticate": 'Bearer realm="http://127.0.0.1:5001/token",service="s"' }).end();
  }
}

// Each thing fails once; then a large one is cut in half once. Those of an image named `changed` are spoilt, and
// one named `lacking` has no layers.
function unreliable(request, response) {
  const count = tries.get(request.url) ?? 0;
  tries.set(request.url, count + 1);
  if (request.url === "/v2/") return response.end();
  if (request.url.includes("/lacking/blobs/") && tries.has("config")) return response.writeHead(404).end();
  if (count === 1 && request.url.includes("/lacking/blobs/")) tries.set("config", 1);
  if (count === 0) return response.writeHead(503).end();
  forward(request, response, (body) => {
    if (body.length > 100000 && request.url.includes("/changed/")) body[9999] ^= 1;
    if (body.length < 100000 || count > 1) return response.end(body);
    response.write(body.subarray(0, body.length / 2), () => request.socket.end());
  });
}

http.createServer(guarded).listen(5001, () => http.createServer(unreliable).listen(5002, () => console.log("")));
