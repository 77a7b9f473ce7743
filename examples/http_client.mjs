// Streams a delegation over the HTTP API, with nothing but Node 20: node examples/http_client.mjs AGENT TEXT

const gateway = process.env.BATON_URL ?? "http://127.0.0.1:7411";
const [agent, text] = process.argv.slice(2);

/**
 * Yields each event of a stream. Baton writes each on one `data:` line.
 * @param {ReadableStream<BufferSource>} body
 */
async function* events(body) {
  let rest = "";
  for await (const chunk of body.pipeThrough(new TextDecoderStream())) {
    const lines = (rest + chunk).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}

/**
 * @param {{reason: string, message: string}} error
 * @returns {never}
 */
function fail({ reason, message }) {
  console.error(`${reason}: ${message}`);
  process.exit(1);
}

const response = await fetch(`${gateway}/v1/agents/${agent}:stream`, {
  method: "POST",
  headers: { "content-type": "application/json" },
  body: JSON.stringify({ text }),
});
if (!response.ok || !response.body) fail((await response.json()).error);

for await (const { error, activities = [], outcome, laneId } of events(response.body)) {
  if (error) fail(error);
  for (const { text, toolCall } of activities) {
    if (toolCall) console.log(`[calling ${toolCall.name}]`);
    if (text && text.channel !== "CHANNEL_THINKING" && !text.alreadyShown) process.stdout.write(text.text ?? "");
  }
  if (outcome && !laneId) console.log(`\n[${outcome.state}] ${outcome.question ?? outcome.error?.message ?? ""}`);
}
