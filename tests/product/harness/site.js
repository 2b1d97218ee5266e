// The hosts that sandboxes reach in tests. It serves its working folder, and logs each request to `requests.log`.
"use strict";
const fs = require("node:fs");
const http = require("node:http");
const http2 = require("node:http2");
const https = require("node:https");
const net = require("node:net");
const zlib = require("node:zlib");
const { createHash } = require("node:crypto");
const { once } = require("node:events");

const streams = [];

function log(request, body) {
  const { method, url, headers, httpVersion: version } = request;
  const entry = JSON.stringify({ port: request.socket.localPort, method, url, version, headers, body });
  fs.appendFileSync("requests.log", `${entry}\n`);
  return entry;
}

async function serve(request, response) {
  if (request.url === "/early") {
    response.writeHead(413, { connection: "close", "content-length": 0 }).end(() => request.socket.destroy());
    return;
  }
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk));
  await new Promise((resolve) => request.on("end", resolve));
  const body = Buffer.concat(chunks);
  const echo = log(request, body.length > 100000 ? body.length : body.toString("latin1"));
  const { pathname, searchParams } = new URL(request.url.replace(/^\/+/, "/"), "http://site");
  const file = [pathname, `${pathname}/index.html`]
    .map((path) => `.${decodeURIComponent(path)}`)
    .find((path) => fs.statSync(path, { throwIfNoEntry: false })?.isFile());
  if (pathname.startsWith("/private/") && !request.headers.authorization) {
    response.writeHead(401, { "www-authenticate": 'Basic realm="site"' }).end();
  } else if (file) {
    const other = file.startsWith("./streamed/") ? "text/event-stream" : "application/octet-stream";
    const type = file.endsWith(".html") ? "text/html" : other;
    response.writeHead(200, { "content-type": type, "content-length": fs.statSync(file).size });
    fs.createReadStream(file).pipe(response);
  } else if (pathname === "/redirect") {
    response.writeHead(302, { location: searchParams.get("to") }).end();
  } else if (pathname === "/moved") {
    response.writeHead(302, { location: request.url.replace("moved", "echo") }).end();
  } else if (pathname === "/gzip" || pathname === "/br") {
    const pack = pathname === "/br" ? zlib.brotliCompressSync : zlib.gzipSync;
    response.writeHead(200, { "content-encoding": pathname.slice(1) }).end(pack(echo));
  } else if (pathname === "/drip") {
    for (const piece of echo.match(/.{1,5}/g)) {
      response.write(piece);
      await new Promise((resolve) => setTimeout(resolve, 2));
    }
    response.end();
  } else if (pathname === "/stream") {
    response.write("first\n");
    streams.push(response);
  } else if (pathname === "/release") {
    streams.splice(0).forEach((stream) => stream.end("last\n"));
    response.end();
  } else if (pathname === "/once") {
    if (request.socket.isUsed) request.socket.destroy();
    request.socket.isUsed = true;
    response.end("ok ");
  } else if (pathname === "/broken") {
    response.write("part", () => (request.stream ?? request.socket).destroy(new Error("broken")));
  } else if (pathname.startsWith("/echo")) {
    response.setHeader("x-echo", request.headers.authorization ?? "none");
    response.end(echo);
  } else {
    response.writeHead(404).end();
  }
}

// Sends the handshake's `Authorization` as one text frame, and then gives back the bytes that it gets.
function upgrade(request, socket) {
  log(request, "");
  const key = `${request.headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`;
  const [accept, text] = [createHash("sha1").update(key).digest("base64"), request.headers.authorization ?? "none"];
  socket.write(`HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
  socket.write(Buffer.concat([Buffer.from([0x81, text.length]), Buffer.from(text)]));
  socket.pipe(socket);
}

// As a company's proxy does, it opens no tunnel to port 80. For it, every name is at loopback.
function tunnel(request, socket) {
  log(request, "");
  const port = Number(request.url.split(":").pop());
  if (port === 80 || request.url.startsWith("b.test")) {
    socket.end("HTTP/1.1 403 Forbidden\r\n\r\n");
    return;
  }
  const far = net.connect(port, "127.0.0.1", () => {
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    socket.pipe(far).pipe(socket);
  });
}

// Tests cut connections on purpose.
process.on("uncaughtException", (error) => console.error(error));
const tls = (name) => ({ cert: fs.readFileSync(`${name}.pem`), key: fs.readFileSync(`${name}.key`) });
const servers = [
  http.createServer(serve).listen(80),
  http2.createSecureServer({ ...tls("site"), allowHTTP1: true }, serve).listen(443),
  https.createServer(tls("site"), serve).on("upgrade", upgrade).listen(8443),
  https.createServer(tls("stranger"), serve).listen(9443),
  http.createServer(serve).on("connect", tunnel).listen(3128),
];
Promise.all(servers.map((server) => once(server, "listening"))).then(() => console.log(""));
