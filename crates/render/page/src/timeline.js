// What happened when: tracks on one time axis, on which a range can be chosen for the other views.

import { brush, ticks } from "./brush.js";
import { canvas } from "./canvas.js";
import { button, fill, h, remembered } from "./dom.js";
import { regionsCard } from "./regions.js";
import { currentState, go, link, parseRange } from "./state.js";
import { hottestCard } from "./summary.js";
import { phaseTracks, regionTracks, seriesTracks } from "./system-tracks.js";
import { TOP_DOWN_LEGEND } from "./topdown.js";
import { measureTracks, THREAD_LEGEND, threadTracks, topDownTracks } from "./tracks.js";
import { weightsOf } from "./weights.js";
import { legend } from "./widgets.js";

const FIRST_THREADS = 8;

/**
 * @param {import("./tracks.js").Track} track
 * @param {() => [number, number]} window
 */
function trackRow(track, window) {
  let describe = (/** @type {number} */ _) => "";
  const picture = canvas("picture", (context, width, height) => {
    describe = track.paint(context, width, height, window());
  });
  const text = [h("span", "", track.name), h("span", "faint", track.note)];
  const { thread } = track;
  const label = thread
    ? button(
        { class: "label", title: "Show only this thread in the other views" },
        () => go({ thread: currentState().thread === thread ? "" : thread }),
        text,
      )
    : h("div", { class: "label", title: track.name }, text);
  picture.root.style.height = `${track.height}px`;
  return {
    track,
    label,
    picture,
    root: h("div", "track", label, picture.root),
    at: (/** @type {number} */ time) => describe(time),
  };
}

/**
 * @param {Page} page
 * @returns {View}
 */
export function timelineView(page) {
  /** @type {[number, number]} */
  let window = [0, page.durationNs];
  /** @type {ReturnType<typeof trackRow>[]} */
  const rows = [];
  const rowsOf = (/** @type {import("./tracks.js").Track[]} */ tracks) =>
    tracks.map((track) => {
      rows.push(trackRow(track, () => window));
      return rows[rows.length - 1].root;
    });
  /**
   * @param {string} title
   * @param {[string, string][]} key
   * @param {import("./tracks.js").Track[][]} tracks Those that are shown, and those that a click adds.
   */
  function group(title, key, [first, rest = []]) {
    const more = button("more", () => more.replaceWith(...rowsOf(rest)), `${rest.length} more`);
    more.ariaLabel = `Show ${rest.length} more under ${title}`;
    const heading = h("div", "group", h("h2", "", title), legend(key));
    return first.length + rest.length > 0 && [heading, rowsOf(first), rest.length > 0 && more];
  }

  const threads = threadTracks(page);
  const hasWaits = page.measures.some(({ kind }) => kind === "waiting");
  const threadKey = THREAD_LEGEND.filter(([tone]) =>
    tone === "paused" ? page.pauses.length : ["running", "sunken"].includes(tone) || hasWaits,
  );
  const [axis, actions, hottest, tip] = [
    h("div", "axis"),
    h("div", "toolbar"),
    h("div"),
    h("div", { class: "tip", hidden: true }),
  ];
  const range = brush((time, { clientX, clientY }) => {
    const row = rows.find(({ root }) => {
      const { top, bottom } = root.getBoundingClientRect();
      return clientY >= top && clientY < bottom;
    });
    tip.hidden = !row?.at(time);
    fill(
      tip,
      row && [
        h("span", "faint", `${row.track.name} at ${(time / 1e9).toFixed(3)} s`),
        h("strong", "", row.at(time)),
      ],
    );
    Object.assign(tip.style, {
      left: `${Math.min(clientX + 12, innerWidth - tip.offsetWidth - 8)}px`,
      top: `${clientY + 16}px`,
    });
  });
  for (const name of ["pointerleave", "pointerdown"])
    range.root.addEventListener(name, () => tip.setAttribute("hidden", ""));
  const tracks = h(
    "section",
    "card tracks",
    h("div", "track", h("span"), axis),
    page.hasTimes && [
      group("Program", [], [[...phaseTracks(page), ...measureTracks(page)]]),
      group("What limits the core", TOP_DOWN_LEGEND, [topDownTracks(page)]),
      group("Threads", threadKey, [threads.slice(0, FIRST_THREADS), threads.slice(FIRST_THREADS)]),
    ],
    group("Regions", [], [regionTracks(page)]),
    group("The program's counters", [], seriesTracks(page, true)),
    group("The machine's counters", [], seriesTracks(page, false)),
    page.hasTimes && range.root,
  );
  const redraw = remembered((/** @type {string[]} */ ..._) => {
    fill(axis, ticks(window));
    for (const { picture } of rows) picture.draw();
  });
  return {
    root: h("div", "document wide", actions, tracks, regionsCard(page), hottest, tip),
    update(state) {
      window = parseRange(state.window) ?? [0, page.durationNs];
      redraw(state.window, document.documentElement.dataset.theme ?? "");
      range.show(window, state.range);
      for (const { track, label } of rows)
        if (track.thread) label.ariaPressed = String(track.thread === state.thread);
      fill(
        actions,
        h(
          "span",
          "faint grows",
          page.hasTimes
            ? "Drag across the tracks to select a range. The other views then show only that."
            : "Calls are summed over the whole run, so no range can be selected.",
        ),
        state.window && link({ window: "" }, "button", "Zoom out"),
        state.range && state.range !== state.window && link({ window: state.range }, "button", "Zoom in"),
        state.range && link({ view: "flame", zoom: "" }, "button primary", "Flame graph of the range"),
      );
      const isPart = Boolean(state.range || state.thread);
      const title = isPart ? "Hottest in the selection" : "Hottest in the whole run";
      fill(hottest, hottestCard(page, weightsOf(page, { ...state, measure: "" }), title, isPart));
    },
  };
}
