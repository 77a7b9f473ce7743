// A list of any length that holds only the rows in sight. One row can be selected, by pointer or by keyboard.

/** @import { Child } from "./dom.js" */
import { h, patch } from "./dom.js";

/** As `.row` in the style sheet. */
const ROW_HEIGHT = 24;
const SPARE_ROWS = 8;

/**
 * @template Row
 * @param {object} options
 * @param {string} options.id
 * @param {string} options.label
 * @param {(row: Row) => string} options.key stays the same when rows come and go around it
 * @param {(row: Row) => Child[]} options.cells
 * @param {(row: Row | undefined) => void} options.selected gets the selected row at each drawing
 * @param {(row: Row) => void} [options.chosen] is called on a click, and on Enter
 */
export function windowedList({ id, label, key, cells, selected, chosen }) {
  /** @type {Row[]} */
  let rows = [];
  /** @type {{key: string, index: number} | undefined} */
  let selection;
  const sheet = h("div", { class: "sheet" });
  const element = h("div", { class: "windowed", role: "listbox", tabindex: 0, "aria-label": label }, sheet);

  /** Asking the element at each drawing would force a layout. */
  let view = { top: 0, height: 0 };

  function measureAndDraw() {
    view = { top: element.scrollTop, height: element.clientHeight };
    draw();
  }

  function draw() {
    if (selection && (selection.index >= rows.length || key(rows[selection.index]) !== selection.key)) {
      const index = rows.findIndex((row) => key(row) === selection?.key);
      selection = index < 0 ? undefined : { ...selection, index };
    }
    sheet.style.height = `${rows.length * ROW_HEIGHT}px`;
    const first = Math.max(0, Math.floor(view.top / ROW_HEIGHT) - SPARE_ROWS);
    const inSight = view.height ? Math.ceil(view.height / ROW_HEIGHT) + 2 * SPARE_ROWS : 0;
    sheet.style.paddingTop = `${first * ROW_HEIGHT}px`;
    patch(sheet, ...rows.slice(first, first + inSight).map((row, offset) => option(row, first + offset)));
    if (selection) element.setAttribute("aria-activedescendant", `${id}-${selection.index}`);
    else element.removeAttribute("aria-activedescendant");
    selected(selection && rows[selection.index]);
  }

  /** @param {Row} row @param {number} index */
  function option(row, index) {
    const place = { "aria-posinset": index + 1, "aria-setsize": rows.length };
    const state = { id: `${id}-${index}`, "aria-selected": String(index === selection?.index) };
    return h("div", { class: "row", role: "option", ...place, ...state }, ...cells(row));
  }

  /** @param {number} wanted */
  function select(wanted) {
    if (rows.length === 0) return;
    const index = Math.max(0, Math.min(wanted, rows.length - 1));
    selection = { key: key(rows[index]), index };
    const top = index * ROW_HEIGHT;
    element.scrollTop = Math.min(top, Math.max(element.scrollTop, top + ROW_HEIGHT - element.clientHeight));
    measureAndDraw();
  }

  function deselect() {
    selection = undefined;
    draw();
  }

  element.addEventListener("scroll", measureAndDraw);
  new ResizeObserver(measureAndDraw).observe(element);
  // Rows are redrawn while work runs, and a click needs its row to last until the button comes up.
  element.addEventListener("mousedown", ({ target }) => {
    const place = target instanceof Element && target.closest(".row")?.getAttribute("aria-posinset");
    if (!place) return;
    setTimeout(() => element.focus());
    const index = Number(place) - 1;
    if (index === selection?.index) return deselect();
    select(index);
    chosen?.(rows[index]);
  });
  element.addEventListener("keydown", (event) => {
    const [at, page] = [selection?.index ?? -1, Math.floor(element.clientHeight / ROW_HEIGHT)];
    const moves = {
      ArrowDown: at + 1,
      ArrowUp: at - 1,
      PageDown: at + page,
      PageUp: at - page,
      Home: 0,
      End: Infinity,
    };
    const move = /** @type {Record<string, number | undefined>} */ (moves)[event.key];
    if (move !== undefined) select(move);
    else if (event.key === "Enter" && selection) chosen?.(rows[selection.index]);
    else if (event.key === "Escape") deselect();
    else return;
    event.preventDefault();
  });

  return {
    element,
    /** @param {Row[]} latest */
    show(latest) {
      rows = latest;
      draw();
    },
  };
}
