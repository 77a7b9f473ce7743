// Prints a stream as it comes, and then its answer: reader.mjs text|events AGENT TEXT

import { Baton } from "baton-gateway";

const [reading, agent, text] = process.argv.slice(2);
const leaving = new AbortController();
process.once("SIGINT", () => leaving.abort());

const stream = new Baton({ retryForMs: 120_000 }).stream(agent, text, { signal: leaving.signal });
for await (const item of reading === "text" ? stream.text() : stream) {
  process.stdout.write(item.sequence ? `${item.sequence} ` : item);
}
process.stdout.write(`|${stream.view.main.answer}|${(await stream.result()).text}`);
