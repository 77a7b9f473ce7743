// What agents write and attach.

const assert = require("node:assert/strict");
const { download, eventually, shows } = require("./expect.cjs");

const save = (page, name) => download(page.getByRole("button", { name: `Download ${name}` }));

exports.downloads = async ({ page, watch }) => {
  await watch({ text: "files" });
  await page.locator(".conversation").getByRole("link", { name: "all.bin" }).click();
  assert.deepEqual((await save(page, "all.bin")).bytes, Buffer.from(Array.from({ length: 256 }, (_, byte) => byte)));
  assert.equal(await page.getByRole("link", { name: "Open link" }).getAttribute("href"), "https://example.com/a.pdf");
  assert.equal(JSON.parse((await save(page, "files.json")).bytes).ratio, 0.5);

  const html = Buffer.from("<script>document.title = 'ran'</script>");
  const file = { raw: html.toString("base64"), filename: "../../.page\u202e.html", mediaType: "text/html" };
  await watch({ text: "mirror", parts: [file, { url: "javascript:alert(1)", filename: "link" }] });
  await page.getByRole("link", { name: "Artifacts" }).click();
  await shows(page.locator(".artifacts tbody th"), "page_.html", "link");
  await page.evaluate(() => {
    const create = URL.createObjectURL;
    URL.createObjectURL = (blob) => {
      globalThis.savedType = blob.type;
      return create(blob);
    };
  });
  assert.deepEqual(await save(page, "page_.html"), { name: "page_.html", bytes: html });
  assert.equal(await page.evaluate(() => globalThis.savedType), "application/octet-stream");
  assert.equal(await page.locator(".artifacts a").count(), 0);
};

exports.polledFile = async ({ page, watch }) => {
  await watch({ text: "go" });
  await shows(page.locator(".standing .badge"), "Completed");
  await page.getByRole("link", { name: "Artifacts" }).click();
  assert.equal(String((await save(page, "a")).bytes), "polled");
};

const link = (href, words) =>
  `<a href="${href}" title="${href}" target="_blank" rel="noopener noreferrer">${words}</a>`;
const MARKDOWN = [
  ["## Title ##\nwords", "<h3>Title</h3><p>words</p>"],
  [
    "**a** *b* _c_ ***d*** ~~e~~",
    "<p><strong>a</strong> <em>b</em> <em>c</em> <strong><em>d</em></strong> <del>e</del></p>",
  ],
  ["**a *b* c** *d **e** f*", "<p><strong>a <em>b</em> c</strong> <em>d <strong>e</strong> f</em></p>"],
  ["snake_case_name, 2 * 3 * 4, \\*no\\*, **open", "<p>snake_case_name, 2 * 3 * 4, *no*, **open</p>"],
  ["`a *b*` `` ` ``", "<p><code>a *b*</code> <code>`</code></p>"],
  ["```sh\n# no\n\n<b>\n```\nafter", "<pre><code># no\n\n&lt;b&gt;</code></pre><p>after</p>"],
  ["```\nstill arriving", "<pre><code>still arriving</code></pre>"],
  ["- a\n  - b\n- [x] c", "<ul><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>☑ c</p></li></ul>"],
  ["3. a\n\n4. b\n\nend", '<ol start="3"><li><p>a</p></li><li><p>b</p></li></ol><p>end</p>'],
  ["> a\n> b\n\n---", "<blockquote><p>a\nb</p></blockquote><hr>"],
  [
    "a | b\n--|-:\n1\\|2 | `3`",
    '<div class="table"><table><thead><tr><th>a</th><th class="right">b</th></tr></thead><tbody><tr><td>1|2</td><td class="right"><code>3</code></td></tr></tbody></table></div>',
  ],
  ["[*a*](https://x.example/b_(c))", `<p>${link("https://x.example/b_(c)", "<em>a</em>")}</p>`],
  ["See https://x.example/a_b_c.", `<p>See ${link("https://x.example/a_b_c", "https://x.example/a_b_c")}.</p>`],
  ["[a](JaVaScRiPt:alert(1)) <b>", "<p>[a](JaVaScRiPt:alert(1)) &lt;b&gt;</p>"],
  [
    "&amp; &lt;b&gt; &#65;&#x42; &nope; &#9999999; `&amp;`",
    "<p>&amp; &lt;b&gt; AB &amp;nope; &amp;#9999999; <code>&amp;amp;</code></p>",
  ],
  ["(https://x.example/a_(b))", `<p>(${link("https://x.example/a_(b)", "https://x.example/a_(b)")})</p>`],
  ["(https://x.example/a)", `<p>(${link("https://x.example/a", "https://x.example/a")})</p>`],
  ["https://x.example/?a[0]", `<p>${link("https://x.example/?a[0]", "https://x.example/?a[0]")}</p>`],
];

exports.markdown = async ({ page, watch }) => {
  const lines = (count, line) => Array.from({ length: count }, (_, index) => line(index));
  const [code, rows] = [lines(900, (n) => `# line *${n}*`), lines(900, (n) => `| row ${n} | x |`)];
  const text = `\`\`\`\n${code.join("\n")}\n\`\`\`\n\n| a | b |\n|---|---|\n${rows.join("\n")}\n\n**Done**`;
  await watch({ text: "mirror", parts: [{ text }] });
  // Long blocks are drawn in pieces, and each piece is still code, or a table.
  await shows(page.locator(".answer strong"), "Done");
  assert.equal(
    (await page.locator(".answer pre").allTextContents()).map((piece) => piece.trim()).join("\n"),
    code.join("\n"),
  );
  assert.deepEqual(
    await page.locator(".answer td:first-child").allTextContents(),
    lines(900, (n) => `row ${n}`),
  );

  const render = (sources) =>
    page.evaluate(async (sources) => {
      const { markdown } = await import("./console/markdown/blocks.js");
      return sources.map((source) =>
        markdown(source)
          .map((node) => node.outerHTML)
          .join(""),
      );
    }, sources);
  assert.deepEqual(
    await render(MARKDOWN.map(([source]) => source)),
    MARKDOWN.map(([, html]) => html),
  );
  // Nesting has a limit, and openers that never close cannot hang the page.
  const floods = [
    "> ",
    "- ",
    "1. ",
    "*a ",
    "**a ",
    "_a ",
    "[",
    "[a](",
    "` ``",
    "|",
    "<http:",
    "http://(",
    "&#",
    " ",
    "#",
  ];
  for (const html of await render(floods.map((piece) => `${piece.repeat(8000 / piece.length)}end`)))
    assert.match(html, /end/);
};

exports.markup = async ({ page, url, watch, faults }) => {
  async function staysText(times) {
    await eventually(async () => {
      const shown = await page.locator("main").innerText();
      assert.equal(shown.split("<img src=x onerror=").length - 1, times, shown);
    });
    assert.equal(await page.locator("main :is(img, script)").count(), 0);
    assert.notEqual(await page.title(), "ran");
  }
  await page.goto(`${url}#/agents/agent`);
  await staysText(6);
  await watch({ text: "go" });
  await shows(page.locator(".standing .badge"), "Failed");
  await page.locator(".conversation summary").click();
  await staysText(13);
  await shows(page.locator(".answer a"), "Image: e");
  await page.getByRole("link", { name: "Artifacts" }).click();
  await staysText(3);

  // Were there a slip, the policy would catch it.
  assert.deepEqual(faults, []);
  await assert.rejects(
    page.evaluate(() => document.body.insertAdjacentHTML("beforeend", "<b>")),
    /TrustedHTML/,
  );
  await eventually(() => assert.ok(faults.length > 0));
  faults.length = 0;
};
