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
  for (const part of artifact.parts ?? []) {
    const last = parts.at(-1);
    if (last?.text === undefined || part.text === undefined) parts.push(part);
    else parts[parts.length - 1] = { ...last, text: last.text + part.text };
  }
  artifacts.set(id, { ...artifact, ...earlier, parts });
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
      const parts = artifact.parts?.map((part) => (isFile(part) ? { ...part, raw: seen.shift()?.raw } : part));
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

/** @param {Part} part @returns {string | Uint8Array<ArrayBuffer>} */
export function content({ text, raw, data }) {
  if (raw === undefined) return text ?? `${JSON.stringify(data ?? null, null, 2)}\n`;
  const binary = atob(raw);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}
