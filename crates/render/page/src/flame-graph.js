// The flame graph's canvas: drawing, the pointer and the keyboard.

import { canvas, colour } from "./canvas.js";
import { fill, h, remembered } from "./dom.js";
import { layOut, lineage, pathOf } from "./flame-tree.js";
import { shortName } from "./format.js";
import { amend, go } from "./state.js";

/** @typedef {import("./flame-tree.js").Frame} Frame */
/**
 * @typedef {object} Scene
 * @property {ReturnType<typeof import("./flame-tree.js").flameTree>} tree
 * @property {Frame} focus
 * @property {import("./flame-colours.js").Colouring} colouring
 * @property {boolean[] | null} matches
 */

const ROW = 22;
const PADDING = 5;
/** A search zooms in if no match is as wide as this, in pixels. */
const READABLE = 40;

/**
 * @param {object} actions
 * @param {(frame: Frame) => string} actions.nameOf
 * @param {(frame: Frame) => string} actions.noteOf What follows the name where there is room.
 * @param {(frame: Frame) => Child} actions.describe
 * @param {(frame: Frame) => void} actions.point The cursor is on it.
 * @param {(frame: Frame) => void} actions.open
 */
export function flameGraph({ nameOf, noteOf, describe, point, open }) {
  /** @type {Scene | null} */
  let scene = null;
  /** @type {Frame | null} */
  let cursor = null;
  /** @type {Frame | undefined} What the first of two clicks was on. Its zoom puts another frame under the pointer. */
  let clicked;
  const zoom = (/** @type {Frame} */ frame) => go({ zoom: pathOf(frame) });
  const rowsFor = remembered(layOut);
  const rows = () => (scene ? rowsFor(scene.tree, scene.focus, picture.root.clientWidth) : []);

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {import("./flame-tree.js").Box} box
   * @param {number} y
   * @param {number} letter The width of one.
   */
  function label(context, { frame, x, width }, y, letter) {
    const room = Math.floor((width - 2 * PADDING) / letter);
    if (room < 3) return;
    const name = shortName(nameOf(frame), room);
    context.fillStyle = colour("flame-text");
    context.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, x + PADDING, y + ROW / 2);
    const note = noteOf(frame);
    if (name.length + note.length + 2 > room) return;
    context.globalAlpha *= 0.65;
    context.fillText(note, x + PADDING + context.measureText(name).width + letter, y + ROW / 2);
  }

  const picture = canvas("picture", (context, _, height) => {
    if (!scene) return;
    const { colouring, matches, focus } = scene;
    const all = rows();
    resizeSpacer();
    context.font = `12px ${getComputedStyle(root).getPropertyValue("--mono")}`;
    context.textBaseline = "middle";
    const letter = context.measureText("m").width;
    const focusRow = lineage(focus).length - 1;
    const end = Math.min(all.length, Math.ceil((root.scrollTop + height) / ROW));
    for (let row = Math.floor(root.scrollTop / ROW); row < end; row++) {
      const y = row * ROW - root.scrollTop;
      for (const box of all[row]) {
        const { frame, x, width } = box;
        const isFaint = matches ? !matches[frame.fn] : row < focusRow;
        context.globalAlpha = isFaint ? 0.35 : 1;
        context.fillStyle = colour(colouring.toneOf(frame));
        const left = Math.round(x);
        const size = Math.max(1, Math.round(x + width) - left - 1);
        context.fillRect(left, y, size, ROW - 1);
        context.globalAlpha = isFaint ? 0.6 : 1;
        label(context, box, y, letter);
        if (frame !== cursor || !root.matches(":focus-visible")) continue;
        Object.assign(context, { globalAlpha: 1, lineWidth: 2, strokeStyle: colour("text") });
        context.strokeRect(left + 1, y + 1, size - 2, ROW - 3);
      }
    }
  });
  const spacer = h("div", "spacer");
  const tip = h("div", { class: "tip", hidden: true });
  const keys = "Flame graph. Arrows move, Enter zooms in, Escape zooms out, S shows the source.";
  const root = h(
    "div",
    { class: "flame", tabindex: 0, role: "application", "aria-label": keys },
    picture.root,
    spacer,
    tip,
  );

  /** @param {MouseEvent} event */
  function frameAt({ offsetX, offsetY }) {
    const row = rows()[Math.floor((offsetY + root.scrollTop) / ROW)];
    return row?.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.frame;
  }

  /** The focus can scroll to the top, so a zoom that leaves fewer rows does not move those that stay. */
  function resizeSpacer() {
    const focusTop = scene ? (lineage(scene.focus).length - 1) * ROW : 0;
    spacer.style.height = `${Math.max(rows().length * ROW, focusTop && focusTop + root.clientHeight)}px`;
  }

  /**
   * @param {Frame} frame
   * @param {number} below How many rows under it to bring into sight too, if it is out of sight.
   */
  function moveTo(frame, below = 0) {
    cursor = frame;
    point(frame);
    const top = (lineage(frame).length - 1) * ROW;
    if (top + ROW > root.scrollTop + root.clientHeight)
      root.scrollTop = top + (below + 1) * ROW - root.clientHeight;
    root.scrollTop = Math.min(root.scrollTop, top);
    picture.draw();
  }

  /** Goes to the widest match, after a zoom if none can be read. */
  function seek() {
    if (!scene?.matches) return;
    const { tree, matches, focus } = scene;
    const boxes = rows()
      .slice(lineage(focus).length - 1)
      .flat();
    const [widest] = boxes.filter(({ frame }) => matches[frame.fn]).sort((a, b) => b.width - a.width);
    if (widest?.width >= READABLE) return moveTo(widest.frame, 4);
    const path = tree.pathToMatch(matches);
    if (path === null) return;
    const match = tree.follow(path);
    const around = lineage(match).find(
      ({ weight }) => (match.weight / weight) * picture.root.clientWidth >= 2 * READABLE,
    );
    amend({ zoom: pathOf(around ?? match) });
    moveTo(match, 4);
  }

  picture.root.addEventListener("mousemove", (event) => {
    const frame = frameAt(event);
    tip.hidden = !frame;
    picture.root.style.cursor = frame ? "pointer" : "";
    if (!frame) return;
    fill(tip, describe(frame));
    const isLow = event.clientY + tip.offsetHeight + 24 > innerHeight;
    tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8))}px`;
    tip.style.top = `${event.clientY + (isLow ? -tip.offsetHeight - 8 : 16)}px`;
  });
  picture.root.addEventListener("mouseleave", () => {
    tip.hidden = true;
  });
  picture.root.addEventListener("click", (event) => {
    if (event.detail > 1) return event.detail === 2 && clicked && open(clicked);
    clicked = frameAt(event);
    if (!clicked) return;
    cursor = clicked;
    point(clicked);
    zoom(clicked);
  });
  for (const name of ["scroll", "focus", "blur"]) root.addEventListener(name, picture.draw);
  root.addEventListener("keydown", (event) => {
    if (!scene || !cursor || event.ctrlKey || event.metaKey || event.altKey) return;
    const depth = lineage(cursor).length - 1;
    const row = rows()[depth] ?? [];
    const place = row.findIndex(({ frame }) => frame === cursor);
    /** @type {Record<string, Frame | null | undefined>} */
    const moves = {
      ArrowUp: cursor.parent,
      ArrowDown: rows()[depth + 1]?.find(({ frame }) => frame.parent === cursor)?.frame,
      ArrowLeft: row[place - 1]?.frame,
      ArrowRight: row[place + 1]?.frame,
    };
    if (event.key in moves) moveTo(moves[event.key] ?? cursor);
    else if (event.key === "Enter") zoom(cursor);
    else if (event.key === "Escape") zoom(scene.tree.root);
    else if (event.key === "s") open(cursor);
    else return;
    event.preventDefault();
  });

  return {
    root,
    /**
     * @param {Scene} next
     * @param {State} state
     * @param {State} [previous]
     */
    show(next, state, previous) {
      const hasMoved = next.focus !== scene?.focus || previous?.view !== state.view;
      const kept = cursor && previous && next.tree === scene?.tree ? lineage(cursor) : [];
      scene = next;
      tip.hidden = true;
      resizeSpacer();
      // After zooming out, the cursor stays where it was, or on its nearest caller that is drawn.
      const drawn = kept.findLast((frame, depth) => rows()[depth]?.some((box) => box.frame === frame));
      cursor = drawn && kept.includes(next.focus) ? drawn : next.focus;
      if (hasMoved) moveTo(cursor);
      else {
        point(cursor);
        picture.draw();
      }
      const isSought =
        previous && (previous.search !== state.search || (previous.view !== state.view && !state.zoom));
      // It may change the state, which must wait until this one is shown.
      if (isSought) queueMicrotask(seek);
    },
  };
}
