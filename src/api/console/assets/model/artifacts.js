// A lane's artifacts: joined from their chunks while it works, and taken from its outcome once it has one.

/** @import { Activity, Artifact, Event, Part } from "../api/types.js" */
/** @import { Lane, Run } from "./reducer.js" */

/**
 * @param {Map<string, Artifact>} artifacts changed in place
 * @param {NonNullable<Event["artifactUpdate"]>} update
 * @param {Activity[]} activities what the gateway made of the update
 */
export function addChunk(artifacts, { artifact, append }, activities) {
  // Agents also send tool calls, notices, plans and thinking as artifacts.
  if (!artifact || activities.some(({ text }) => text?.channel !== "CHANNEL_ANSWER")) return;
  const id = artifact.artifactId ?? "";
  const earlier = append ? artifacts.get(id) : undefined;
  const parts = [...(earlier?.parts ?? [])];
  let latest = earlier?.latestPart ?? -1;
  for (const part of artifact.parts ?? []) {
    if (isFile(part) && part.filename) latest = parts.findLastIndex(({ filename }) => filename === part.filename);
    else if (!isFile(part)) latest = parts.length - 1;
    const begun = parts[latest];
    if (begun && continuesText(begun, part)) parts[latest] = { ...begun, text: `${begun.text}${part.text}` };
    else if (begun && earlier && continuesFile(begun, part)) {
      parts[latest] = { ...begun, chunks: [...(begun.chunks ?? []), part.raw ?? ""] };
    } else latest = parts.push(part) - 1;
  }
  artifacts.set(id, { ...artifact, ...earlier, parts, latestPart: latest });
}

/** These two are the gateway's own rules, so that a download in mid-run is the start of the final one. */
function continuesText(/** @type {Part} */ begun, /** @type {Part} */ next) {
  const fits = (/** @type {"filename" | "mediaType"} */ label) => !next[label] || next[label] === begun[label];
  return begun.text !== undefined && next.text !== undefined && fits("filename") && fits("mediaType");
}

/** Files with no name are never joined, since each may be an image of its own. @param {Part} begun @param {Part} next */
function continuesFile(begun, next) {
  const fits = !next.mediaType || (next.filename === begun.filename && next.mediaType === begun.mediaType);
  return isFile(begun) && isFile(next) && Boolean(begun.filename) && fits;
}

/**
 * An outcome event leaves files empty. This fills in those whose chunks were seen.
 *
 * @param {Artifact[]} final @param {Map<string, Artifact>} streamed
 */
export function withBytes(final, streamed) {
  const files = (/** @type {Artifact | undefined} */ artifact) => (artifact?.parts ?? []).filter(isFile);
  return new Map(
    final.map((artifact) => {
      const id = artifact.artifactId ?? "";
      const seen = files(streamed.get(id));
      if (seen.length !== files(artifact).length) return [id, artifact];
      const parts = artifact.parts?.map((part) => (isFile(part) ? { ...part, ...seen.shift() } : part));
      return [id, { ...artifact, parts }];
    }),
  );
}

/** @param {Part} part */
function isFile(part) {
  return part.raw !== undefined;
}

/**
 * @typedef {object} Download one part of an artifact
 * @property {Lane} lane
 * @property {Artifact} artifact
 * @property {Part} part
 * @property {number} index of the part in the artifact
 */

/** @param {Run} run @returns {Download[]} */
export function downloads({ lanes }) {
  return [...lanes.values()].flatMap(downloadsOf);
}

/** @param {Lane} lane @returns {Download[]} */
export function downloadsOf(lane) {
  const artifacts = [...lane.artifacts.values()];
  return artifacts.flatMap((artifact) =>
    (artifact.parts ?? []).map((part, index) => ({ lane, artifact, part, index })),
  );
}

/** A name with no path, and no character that could disguise its ending. @param {Download} download */
export function filename({ artifact, part }) {
  const ending = part.text !== undefined ? ".txt" : part.data !== undefined ? ".json" : "";
  const stem = artifact.name || artifact.artifactId || "artifact";
  const name = part.filename || (/\.\w{1,5}$/.test(stem) ? stem : stem + ending);
  const base = name.split(/[/\\]/).at(-1) ?? "";
  return base.replace(/\p{C}/gu, "_").replace(/^\.+/, "").slice(-200) || "artifact";
}

/** @param {Part} part @returns {BlobPart[]} */
export function content({ text, raw, chunks = [], data }) {
  if (raw === undefined) return [text ?? `${JSON.stringify(data ?? null, null, 2)}\n`];
  return [raw, ...chunks].map((base64) => {
    const binary = atob(base64);
    const bytes = new Uint8Array(binary.length);
    for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
    return bytes;
  });
}

/** How many bytes of a file are at hand. @param {Part} part */
export function byteCount({ raw = "", chunks = [] }) {
  const padding = (/** @type {string} */ base64) => base64.slice(-2).replace(/[^=]/g, "").length;
  return [raw, ...chunks].reduce((sum, base64) => sum + Math.floor((base64.length * 3) / 4) - padding(base64), 0);
}
