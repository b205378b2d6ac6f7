// The flame graph's canvas: drawing, the pointer and the keyboard.

import { canvas, colour } from "./canvas.js";
import { fill, h, remembered } from "./dom.js";
import { layOut, lineage } from "./flame-tree.js";
import { shortName } from "./format.js";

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

/**
 * @param {object} actions
 * @param {(frame: Frame) => string} actions.nameOf
 * @param {(frame: Frame) => string} actions.noteOf What follows the name where there is room.
 * @param {(frame: Frame) => Child} actions.describe
 * @param {(frame: Frame) => void} actions.point The keyboard has moved to it.
 * @param {(frame: Frame) => void} actions.zoom
 * @param {(frame: Frame) => void} actions.open
 */
export function flameGraph({ nameOf, noteOf, describe, point, zoom, open }) {
  /** @type {Scene | null} */
  let scene = null;
  /** @type {Frame | null} */
  let cursor = null;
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
    spacer.style.height = `${all.length * ROW}px`;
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

  /** @param {Frame} frame */
  function reveal(frame) {
    const top = (lineage(frame).length - 1) * ROW;
    root.scrollTop = Math.max(Math.min(root.scrollTop, top), top + ROW - root.clientHeight);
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
    const frame = frameAt(event);
    if (frame) (event.detail === 2 ? open : zoom)(frame);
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
    if (event.key in moves) {
      cursor = moves[event.key] ?? cursor;
      point(cursor);
      reveal(cursor);
      picture.draw();
    } else if (event.key === "Enter") zoom(cursor);
    else if (event.key === "Escape") zoom(scene.tree.root);
    else if (event.key === "s") open(cursor);
    else return;
    event.preventDefault();
  });

  return {
    root,
    /** @param {Scene} next */
    show(next) {
      const hasMoved = next.focus !== scene?.focus;
      scene = next;
      tip.hidden = true;
      if (hasMoved) {
        cursor = next.focus;
        spacer.style.height = `${rows().length * ROW}px`;
        reveal(cursor);
      }
      picture.draw();
    },
  };
}
