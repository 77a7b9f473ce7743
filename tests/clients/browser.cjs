// Streams in Chromium, with the package's files as they are, and prints the text: browser.cjs PACKAGE GATEWAY TOKEN

const { readFile } = require("node:fs/promises");
const { createServer } = require("node:http");
const { basename } = require("node:path");
const { chromium } = require("playwright-core");

const [folder, url, token] = process.argv.slice(2);

const server = createServer(async (request, response) => {
  const isScript = request.url.endsWith(".js");
  response.setHeader("content-type", isScript ? "text/javascript" : "text/html");
  response.end(isScript ? await readFile(`${folder}/dist/${basename(request.url)}`) : "<!doctype html>");
});

server.listen(0, "127.0.0.1", async () => {
  console.log(`listening ${server.address().port}`);
  const args = ["--disable-gpu", "--disable-quic"];
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args });
  const page = await browser.newPage();
  await page.exposeFunction("show", (text) => process.stdout.write(text));
  await page.goto(`http://127.0.0.1:${server.address().port}/`);
  const read = async (settings) => {
    const { Baton } = await import("/index.js");
    for await (const text of new Baton(settings).stream("agent", "tokens 40 40").text()) await window.show(text);
  };
  await page.evaluate(read, { url, token, retryForMs: 120_000 });
  await browser.close();
  server.close();
});
