// Gateways and agents that a scenario starts and stops itself. The page reaches the latest gateway at one address.

const { spawn } = require("node:child_process");
const { randomUUID } = require("node:crypto");
const { once } = require("node:events");
const { mkdtempSync, renameSync, rmSync, writeFileSync } = require("node:fs");
const http = require("node:http");
const net = require("node:net");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const { json } = require("node:stream/consumers");
const { eventually } = require("./expect.cjs");

const { BATON, VALKEY } = process.env;

async function listen(server, port = 0) {
  await once(server.listen(port, "127.0.0.1"), "listening");
  return server.address().port;
}

async function freePort() {
  const server = net.createServer();
  const port = await listen(server);
  await once(server.close(), "close");
  return port;
}

class Stage {
  #folder = mkdtempSync(join(tmpdir(), "baton-stage-"));
  #stops = [];
  #target = 0;

  async open() {
    const front = net.createServer((near) => {
      const far = net.connect(this.#target, "127.0.0.1");
      near.pipe(far).pipe(near);
      near.on("error", () => far.destroy());
      far.on("error", () => near.destroy());
    });
    this.url = `http://127.0.0.1:${await listen(front)}/`;
    return this;
  }

  async close() {
    await Promise.all(this.#stops.map((stop) => stop()));
    rmSync(this.#folder, { recursive: true });
  }

  /** Runs a program until it is killed, or this process ends in any way. Resolves once it listens on the port. */
  async #run(port, program, ...args) {
    const options = { stdio: ["ignore", "ignore", "pipe"], env: { ...process.env, TMPDIR: this.#folder } };
    const child = spawn(program, args, options);
    const tether = spawn("sh", ["-c", `read _; kill -KILL ${child.pid}`], { stdio: ["pipe", "ignore", "ignore"] });
    const exited = once(child, "exit").then(() => tether.kill("SIGKILL"));
    let said = "";
    child.stderr.on("data", (text) => {
      said = (said + text).slice(-2000);
    });
    const kill = () => child.kill("SIGKILL") && exited;
    this.#stops.push(kill);
    await eventually(async () => {
      if (child.exitCode !== null) return;
      const socket = net.connect(port, "127.0.0.1");
      await once(socket, "connect");
      socket.destroy();
    });
    if (child.exitCode !== null) throw new Error(`${program} ended: ${said}`);
    return kill;
  }

  async #baton(...args) {
    const port = await freePort();
    const kill = await this.#run(port, BATON, ...args, "--grpc", "127.0.0.1:0", "--http", `127.0.0.1:${port}`);
    this.#target = port;
    return kill;
  }

  async gateway(config) {
    const folder = mkdtempSync(join(this.#folder, "gateway-"));
    const file = join(folder, "baton.yaml");
    const start = () => this.#baton("serve", "--config", file, "--state-dir", folder);
    function configure(next) {
      writeFileSync(`${file}.new`, JSON.stringify(next));
      renameSync(`${file}.new`, file);
    }
    configure(config);
    return { configure, start, kill: await start() };
  }

  async demo() {
    return { kill: await this.#baton("demo", "--stay") };
  }

  /** Gives its URL. */
  async valkey() {
    const port = await freePort();
    await this.#run(port, VALKEY, "--port", port, "--bind", "127.0.0.1", "--dir", this.#folder);
    return `redis://127.0.0.1:${port}`;
  }

  /** A file for a config to name. */
  file(name, text) {
    writeFileSync(join(this.#folder, name), text);
    return join(this.#folder, name);
  }

  /** An A2A agent for what those of the SDKs do not do on demand. `play` gets a message's text and its task. */
  async agent(play, card = {}) {
    const server = http.createServer(async (request, response) => {
      const reply = (body) => response.setHeader("content-type", "application/json").end(JSON.stringify(body));
      if (request.method === "GET") {
        const supportedInterfaces = [{ url, protocolBinding: "JSONRPC", protocolVersion: "1.0" }];
        return reply({ name: "scripted", capabilities: { streaming: true }, supportedInterfaces, ...card });
      }
      const { id, params } = await json(request);
      if (!params.message) return reply({ jsonrpc: "2.0", id, error: { code: -32001, message: "Task not found" } });
      const { taskId = randomUUID(), contextId = randomUUID(), parts } = params.message;
      const send = (result) => response.write(`data: ${JSON.stringify({ jsonrpc: "2.0", id, result })}\n\n`);
      const status = (state, part, metadata) => {
        const message = part && { messageId: randomUUID(), role: "ROLE_AGENT", parts: [part] };
        send({ statusUpdate: { taskId, contextId, status: { state: `TASK_STATE_${state}`, message }, metadata } });
      };
      const chunk = (artifactId, part, append) =>
        send({ artifactUpdate: { taskId, contextId, artifact: { artifactId, parts: [part] }, append } });
      response.setHeader("content-type", "text/event-stream");
      send({ task: { id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } } });
      await play(parts[0].text, { status, chunk });
      response.end();
    });
    const port = await listen(server);
    const url = `http://127.0.0.1:${port}/`;
    function stop() {
      server.close().closeAllConnections();
    }
    return { url, stop, start: () => listen(server, port) };
  }
}

module.exports = { Stage, freePort };
