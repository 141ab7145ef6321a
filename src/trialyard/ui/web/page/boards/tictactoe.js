const LINES = [[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]];

export const fits = (view) => view.observation_type === "tictactoe.Observation";

export function draw({ observation: { board }, act }, h) {
  const won = LINES.filter((line) => line.every((cell) => board[cell] !== "EMPTY" && board[cell] === board[line[0]])).flat();
  const shapes = { X: () => h("path", { d: "M25 25 75 75M75 25 25 75" }), O: () => h("circle", { cx: 50, cy: 50, r: 27 }) };
  const cell = (mark, index) => {
    const isFree = Boolean(act) && mark === "EMPTY";
    return h(
      "button",
      {
        class: `${mark} ${won.includes(index) ? "won" : ""}`,
        "data-key": `cell ${index + 1}`,
        "aria-label": `Cell ${index + 1}: ${mark === "EMPTY" ? "free" : mark}`,
        "aria-disabled": !isFree,
        onclick: () => isFree && act({ cell: index + 1 }),
      },
      h("svg", { viewBox: "0 0 100 100" }, shapes[mark]?.()),
    );
  };
  return h("div.tictactoe", board.map(cell));
}

export const css = `
.tictactoe { display: grid; grid-template-columns: repeat(3, 1fr); gap: 8px; width: min(100%, 330px); }
.tictactoe button { padding: 0; aspect-ratio: 1; border: 0; border-radius: 14px; background: var(--well); }
.tictactoe button[aria-disabled="false"]:hover, .tictactoe .won { background: var(--accent-wash); }
.tictactoe svg { width: 100%; fill: none; stroke-width: 11; stroke-linecap: round; }
.tictactoe .X { stroke: var(--series-0); }
.tictactoe .O { stroke: var(--series-1); }
`;
