// A table of any length that builds only the rows in sight.

import { fill, h } from "./dom.js";

const SPARE_ROWS = 8;
let tables = 0;

/**
 * @param {object} options
 * @param {string} options.label
 * @param {number} options.height Of a row, in pixels.
 * @param {(index: number, isStep?: boolean) => void} options.choose Called for a click, or for a key that steps.
 * @param {(index: number) => void} [options.open] Called for a double click or Enter.
 */
export function rowTable({ label, height, choose, open }) {
  const id = `row-${tables++}`;
  const head = h("div", { class: "row head", role: "row" });
  const body = h("div", { class: "body", role: "rowgroup" });
  const root = h("div", { class: "rows", role: "grid", tabindex: 0, "aria-label": label }, head, body);
  root.style.setProperty("--row", `${height}px`);
  let count = 0;
  let chosen = -1;
  /** @type {(index: number) => HTMLElement} */
  let build = () => h("div");

  function draw() {
    const first = Math.max(0, Math.floor(root.scrollTop / height) - SPARE_ROWS);
    const end = Math.min(count, first + Math.ceil(root.clientHeight / height) + 2 * SPARE_ROWS);
    const rows = [];
    for (let index = first; index < end; index++) {
      const row = build(index);
      Object.assign(row, { role: "row", ariaRowIndex: index + 2, ariaSelected: index === chosen });
      row.id = `${id}-${index}`;
      row.classList.add("row");
      row.dataset.index = String(index);
      for (const cell of row.children) cell.role = "gridcell";
      rows.push(row);
    }
    body.style.paddingTop = `${first * height}px`;
    fill(body, rows);
    root.setAttribute("aria-activedescendant", chosen >= first && chosen < end ? `${id}-${chosen}` : "");
  }

  root.addEventListener("scroll", draw);
  new ResizeObserver(draw).observe(root);
  body.addEventListener("click", (event) => {
    const target = /** @type {Element} */ (event.target);
    const row = target.closest("a") ? null : target.closest("[data-index]");
    if (!(row instanceof HTMLElement)) return;
    // Building the rows again would drop text that was just selected.
    if (event.detail === 2 && open) open(Number(row.dataset.index));
    else if (getSelection()?.isCollapsed) choose(Number(row.dataset.index));
  });
  root.addEventListener("keydown", (event) => {
    if (event.target !== root || !count) return;
    const page = Math.floor(root.clientHeight / height) - 2;
    /** @type {Record<string, number>} */
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -count, End: count };
    if (event.key in steps) choose(Math.min(count - 1, Math.max(0, chosen + steps[event.key])), true);
    else if (event.key === "Enter" && chosen >= 0) open?.(chosen);
    else return;
    event.preventDefault();
  });

  return {
    root,
    /**
     * @param {object} content
     * @param {[title: Child, width: string, className?: string][]} content.columns
     * @param {number} content.count
     * @param {number} content.chosen -1 for none.
     * @param {number} content.reveal The row to bring into sight, or -1.
     * @param {(index: number) => HTMLElement} content.row
     */
    show(content) {
      ({ count, chosen, row: build } = content);
      root.style.setProperty("--columns", content.columns.map(([, width]) => width).join(" "));
      root.ariaRowCount = String(count + 1);
      body.style.height = `${count * height}px`;
      fill(
        head,
        content.columns.map(([title, , kind]) => h("span", { class: kind, role: "columnheader" }, title)),
      );
      const room = root.clientHeight - head.offsetHeight - height;
      const offset = content.reveal * height - root.scrollTop;
      if (content.reveal >= 0 && (offset < 0 || offset > room)) {
        const isNear = offset >= -2 * height && offset <= room + 2 * height;
        root.scrollTop += offset - (isNear ? Math.min(room, Math.max(0, offset)) : room / 3);
      }
      draw();
    },
  };
}
