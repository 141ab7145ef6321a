// PettingZoo's. It is drawn from the text view, because the observation does not say which stones are whose.

import { grid } from "../grid.js";

const STONES = { X: "black", O: "white" };
const LARGEST_FOR_A_FINGER = 9; // on a larger board, the first touch shows the stone and the second plays it

export const usesText = true;

export function fits({ observation }) {
  const rows = observation?.observation;
  return Array.isArray(rows) && rows[0]?.length === rows.length && rows[0][0]?.length === 17;
}

export function draw({ text, seat, seats, legal, names, playing, action_text: played, act }, h) {
  const rows = [...(text ?? "").matchAll(/^ ?(\d+) ([XO. ]+)$/gm)];
  const columns = text?.match(/^ {3}(A[A-Z ]*)$/m)?.[1].split(" ");
  if (columns?.length !== rows.length) return null;
  const mine = Object.values(STONES)[seats.indexOf(seat)];
  const stones = new Map(rows.flatMap(([, row, marks]) => marks.split(" ").map((mark, index) => [columns[index] + row, STONES[mark]])));
  if (stones.has(played)) stones.set(played, mine); // a seat is shown nothing between its move and its next turn
  const last = played ?? text.match(/The last move was (\w+)/)?.[1];
  const isFree = (point) => Boolean(act) && names.includes(point);
  const play = (point) => act(legal[names.indexOf(point)]);
  const { element, buttons } = grid(columns, rows.map(([, row]) => row), playing && choose);
  const hint = h("small", { role: "status" }, last && `The last move was ${last}.`);
  let touched = null;

  function choose(point) {
    if (!isFree(point)) return;
    if (point === touched || rows.length <= LARGEST_FOR_A_FINGER || !matchMedia("(pointer: coarse)").matches) return play(point);
    buttons.get(touched)?.classList.remove(mine);
    buttons.get((touched = point)).classList.add(mine);
    hint.textContent = `Touch ${point} again to play there.`;
  }

  for (const [point, button] of buttons) {
    const className = `${stones.get(point) ?? ""} ${point === last ? "last" : ""}`;
    Object.assign(button, { className, ariaLabel: `${point}: ${stones.get(point) ?? "empty"}`, ariaDisabled: !isFree(point) });
  }
  const pass = act && h("div.row.moves", h("button", { onclick: () => play("pass"), "data-key": "pass" }, "pass"));
  return h("div.go.stack", element, pass, hint, h("small", `${seats[0]} is Black, and ${seats[1]} White.`));
}

export const css = `
.go { width: min(100%, 560px); text-align: center; }
.go .grid button { background: linear-gradient(#5b4320 0 0) center / 100% 1px no-repeat, linear-gradient(#5b4320 0 0) center / 1px 100% no-repeat #ddb66e; }
.go .grid button::after { content: ""; width: 92%; aspect-ratio: 1; border-radius: 50%; }
.go .grid [aria-disabled="false"]:not(.black, .white):hover::after { background: #0004; }
.go .black::after { background: #161616; }
.go .white::after { background: #fafafa; box-shadow: 0 0 0 1px #0006; }
.go .last::after { outline: 2px solid #e5484d; outline-offset: -5px; }
`;
