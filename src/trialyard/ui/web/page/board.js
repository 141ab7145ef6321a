// Draws what one seat sees: with a game's own board, or else its rendering, its text or the observation.

import { code, h, problem } from "./dom.js";

let boards = [];
let failures = [];

export async function loadBoards() {
  if (boards.length) return;
  const paths = await (await fetch("boards.json")).json();
  const loaded = await Promise.allSettled(paths.map((path) => import(`.${path}`)));
  failures = loaded.flatMap((one, index) => (one.reason ? [`The board ${paths[index]} did not load: ${one.reason}`] : []));
  boards = loaded.flatMap((one) => one.value ?? []);
  for (const board of boards) {
    const sheet = new CSSStyleSheet();
    sheet.replaceSync(board.css ?? "");
    document.adoptedStyleSheets.push(sheet);
  }
}

// A text view grows at its end, so a long one starts scrolled to there.
const textView = ({ text, observation }) => (typeof (text ?? observation) === "string" ? h("div.latest", { tabindex: 0 }, code(text ?? observation)) : code(observation));

// Returns the element; whether a board of the game's own drew it, which then takes the moves too; and whether it could
// show more with a text view or an image.
export function drawBoard(view) {
  const problems = failures.map(problem);
  try {
    const board = boards.find((one) => one.fits(view));
    const drawn = board?.draw(view, h) ?? null;
    if (drawn !== null) return { element: h("div.board", drawn, problems), isOwn: true, lacksAids: board.usesText && !view.text };
  } catch (error) {
    problems.push(problem(`The board failed: ${error}`));
  }
  const picture = view.image && h("img", { src: `data:image/png;base64,${view.image}`, alt: view.text ?? "The game" });
  return { element: h("div.board", picture || textView(view), problems), isOwn: false, lacksAids: !view.image && view.text === null };
}
