// PettingZoo's limit game. Its own rendering shows every hand, so a seat is never sent that.

const RANKS = ["A", "2", "3", "4", "5", "6", "7", "8", "9", "10", "J", "Q", "K"];
const SUITS = ["♠", "♥", "♦", "♣"];
const MOVES = ["Call", "Raise", "Fold", "Check"];

export const fits = (view) => view.environment.includes("texas_holdem") && view.observation?.observation?.length === 72;

export function draw({ observation: { observation }, seat, legal, act }, h) {
  const card = (held, index) =>
    held > 0 && h("span", { class: index >= 13 && index < 39 ? "warm" : "" }, RANKS[index % 13] + SUITS[Math.floor(index / 13)]);
  const raises = [52, 57, 62, 67].map((first) => observation.slice(first, first + 5).indexOf(1));
  return h(
    "div.holdem",
    h("div.cards", observation.slice(0, 52).map(card)),
    h("small", `${seat}'s cards and the table's, together. Raises by round: ${raises.join(", ")}.`),
    act && h("div.row.moves", legal.map((move) => h("button", { "data-key": MOVES[move], onclick: () => act(move) }, MOVES[move]))),
  );
}

export const css = `
.holdem { display: grid; gap: 12px; width: 100%; text-align: center; }
.holdem .cards { display: flex; flex-wrap: wrap; justify-content: center; gap: 8px; padding: 32px 12px; border-radius: 16px; background: #1d6b45; }
.holdem .cards span { width: 60px; padding: 26px 0; border-radius: 8px; background: #fff; color: #111; font-size: 1.3rem; }
.holdem .cards .warm { color: #c22; }
`;
