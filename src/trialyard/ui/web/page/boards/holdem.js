// PettingZoo's poker games. They are drawn from the text view: the observation mixes a seat's cards with the table's,
// and the games' own rendering shows every hand.

export const usesText = true;

export const fits = (view) => view.environment.includes("holdem");

export function draw({ text, seat, legal, names, action_text: played, act }, h) {
  const lines = Object.fromEntries((text ?? "").split("\n").map((line) => line.split(": ")));
  if (!lines["Your cards"]) return null;
  const list = (name, separator) => (lines[name] === "none" ? [] : lines[name].split(separator));
  const card = (name) => h("span", { class: /[♥♦]/.test(name) ? "warm" : "" }, name);
  const cards = (label, held) => h("div", { role: "group", "aria-label": label }, h("small", label), h("div.hand", held.length ? held.map(card) : "none yet"));
  const facts = ["Pot", "To call", "Put in", "Chips left"].filter((name) => name in lines);
  const moves = [...list("Moves", ", "), ...(played ? [`${seat} ${played}`] : [])];
  return h(
    "div.holdem",
    h("div.felt", cards("The table", list("Table", " ")), cards(`${seat}'s cards`, list("Your cards", " "))),
    h("p", facts.map((name) => h("span", `${name}: `, h("b", lines[name]), " "))),
    moves.length > 0 && h("p", h("span", "Last move: ", h("b", moves.at(-1)))),
    moves.length > 1 && h("small", `Before it: ${moves.slice(0, -1).join(", ")}`),
    act && h("div.row.moves", legal.map((move, place) => h("button", { "data-key": names[place], onclick: () => act(move) }, names[place]))),
  );
}

export const css = `
.holdem { display: grid; gap: 12px; width: 100%; text-align: center; }
.holdem p span { display: inline-block; margin: 0 8px; }
.holdem .felt { display: grid; gap: 16px; padding: 16px 8px; border-radius: 16px; background: #1d6b45; color: #fff; }
.holdem .felt small { color: inherit; }
.holdem .hand { display: flex; flex-wrap: wrap; justify-content: center; gap: 6px; margin-top: 4px; }
.holdem .hand span { width: min(60px, 17%); padding: 22px 0; border-radius: 8px; background: #fff; color: #111; font-size: 1.2rem; }
.holdem .hand .warm { color: #c22; }
`;
