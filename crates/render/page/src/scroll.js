// How far the view and its panes are scrolled, which a step of the history keeps.

/** @typedef {[left: number, top: number][]} Scroll */

const scrollers = () => [...document.querySelectorAll("main, .flame, .rows, .detail")];

/** @returns {Scroll} */
export function currentScroll() {
  return scrollers().map(({ scrollLeft, scrollTop }) => [scrollLeft, scrollTop]);
}

/** @param {Scroll} scroll */
export function restoreScroll(scroll) {
  for (const [index, element] of scrollers().entries()) if (scroll[index]) element.scrollTo(...scroll[index]);
}
