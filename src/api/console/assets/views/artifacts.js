// What the agents produced, to download. Nothing of it is ever opened in the console's own origin.

/** @import { App } from "../main.js" */
/** @import { Download } from "../model/artifacts.js" */
import { Failure } from "../api/client.js";
import { byteCount, content, filename } from "../model/artifacts.js";
import { clip, count, size } from "../model/format.js";
import { externalLink, h, patch } from "../ui/dom.js";
import { callout, placeholder, table } from "../ui/status.js";

/** The list grows by this many rows at a time. */
const ROWS = 200;

/** The type is never the agent's: HTML or SVG under a `blob:` address would run as the console. */
export function save(/** @type {string} */ name, /** @type {BlobPart[]} */ pieces) {
  const href = URL.createObjectURL(new Blob(pieces, { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {App} app */
export function artifactList(app) {
  const [problem, body] = [h("div", { role: "alert" }), h("div")];
  const element = h("section", { class: "artifacts scroll" }, problem, body);
  /** @type {Download[]} */
  let all = [];
  let [most, running] = [ROWS, true];

  /** @param {Download} download */
  async function fetchAndSave(download) {
    let { part } = download;
    // The outcome event leaves a file's bytes out, and the delegation has them.
    if (part.raw === "" && !part.chunks && download.lane.outcome) {
      const whole = await app.client.delegation(download.lane.delegationId).catch(Failure.of);
      if (whole instanceof Failure) return patch(problem, callout("failed", "Could not download", whole.message));
      const artifact = whole.outcome?.artifacts?.find(({ artifactId }) => artifactId === download.artifact.artifactId);
      part = artifact?.parts?.[download.index] ?? part;
    }
    patch(problem);
    save(filename(download), content(part));
  }

  /** @param {Download} download @param {number} place */
  function row(download, place) {
    const { lane, artifact, part } = download;
    const name = filename(download);
    const type =
      part.mediaType ??
      (part.text !== undefined ? "text" : part.data !== undefined ? "data" : part.url ? "link" : "file");
    const bytes = byteCount(part);
    const button = h(
      "button",
      { "aria-label": `Download ${name}`, onclick: () => fetchAndSave(all[place]) },
      "Download",
    );
    return h(
      "tr",
      {},
      h("th", { scope: "row" }, name),
      h("td", { class: "muted" }, lane.name),
      h("td", { class: "muted" }, clip(type, 80)),
      h("td", { class: "muted" }, bytes > 0 ? size(bytes) : part.text && count(part.text.length, "character")),
      h(
        "td",
        { class: "wide muted" },
        h("div", { class: "clamp" }, clip(artifact.description ?? part.url ?? part.text ?? "", 200)),
      ),
      h("td", {}, part.url === undefined ? button : externalLink(part.url, "Open link")),
    );
  }

  function showMore() {
    most += ROWS;
    draw();
  }

  function draw() {
    if (all.length === 0) {
      return patch(
        body,
        placeholder(
          running ? "No artifacts yet" : "No artifacts",
          "Files, data and text that agents produce are listed here.",
        ),
      );
    }
    const titles = ["Name", "From", "Type", "Size", "About", ""];
    const more = all.length > most && h("button", { class: "quiet more", onclick: showMore }, "Show more");
    patch(body, table("files", titles, ...all.slice(0, most).map(row)), more);
  }

  return {
    element,
    /** @param {Download[]} downloads @param {boolean} moreMayCome */
    show(downloads, moreMayCome) {
      [all, running] = [downloads, moreMayCome];
      draw();
    },
  };
}
