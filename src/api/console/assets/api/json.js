// JSON that keeps an agent's numbers as written: 9007199254740993 must not turn into its neighbour.

/** Where a browser lacks `rawJSON`, such numbers are rounded. */
const { rawJSON } = /** @type {{rawJSON?: (source: string) => unknown}} */ (JSON);

/** A reviver makes parsing several times slower, so only text that may hold such a number gets one. */
const MAY_BE_ROUNDED = /(?:"\s*:|[,[])\s*-?(?:\d{16}|\d+[.eE])/;

/** @param {string} text */
export function parse(text) {
  return JSON.parse(text, MAY_BE_ROUNDED.test(text) ? keepNumber : undefined);
}

/** @param {string} _key @param {unknown} value @param {{source: string}} [context] */
function keepNumber(_key, value, context) {
  const differs = typeof value === "number" && context && context.source !== String(value);
  return differs && rawJSON ? rawJSON(context.source) : value;
}
