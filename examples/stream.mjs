// Streams an agent's text, and then shows what each sub-agent said: node examples/stream.mjs AGENT TEXT

import { Baton, BatonError } from "baton-gateway";

const stream = new Baton().stream(process.argv[2], process.argv[3]);
process.once("SIGINT", () => stream.close());
try {
  for await (const text of stream.text()) process.stdout.write(text);
} catch (error) {
  console.error(error instanceof BatonError ? `${error.reason}: ${error.message}` : String(error));
  process.exit(1);
}

console.log();
for (const lane of [...stream.view.lanes.values(), stream.view.main]) {
  for (const { call } of lane.tools.values()) console.log(`[${lane.name} called ${call.name}]`);
  console.log(lane.id ? `[${lane.name}] ${lane.text}` : `[${lane.state}]`);
}
