// PettingZoo's: six rows of seven cells, each [mine, theirs].

export function fits({ environment, observation }) {
  const rows = observation?.observation;
  return environment.includes("connect_four") && rows?.length === 6 && rows[0].length === 7;
}

export function draw({ observation, seat, seats, legal, action, act }, h) {
  const me = seats.indexOf(seat);
  const grid = observation.observation.map((row) => row.map(([mine, theirs]) => (mine ? me : theirs ? 1 - me : null)));
  // A seat is shown nothing between its move and its next turn.
  if (Number.isInteger(action)) grid.findLast((row) => row[action] === null)[action] = me;
  const isWinning = (row, column) =>
    grid[row][column] !== null &&
    [[0, 1], [1, 0], [1, 1], [1, -1]].some(([down, right]) =>
      [0, 1, 2, 3].some((back) => [0, 1, 2, 3].every((on) => grid[row + (on - back) * down]?.[column + (on - back) * right] === grid[row][column])),
    );
  const column = (_, index) => {
    const isFree = Boolean(act) && legal.includes(index);
    const discs = grid.map((row) => ["red", "yellow"][row[index]] ?? "");
    return h(
      "button",
      {
        "data-key": `column ${index}`,
        "aria-label": `Column ${index}, from the bottom: ${discs.filter(Boolean).reverse().join(", ") || "empty"}`,
        "aria-disabled": !isFree,
        onclick: () => isFree && act(index),
      },
      discs.map((disc, row) => h("span", { class: `${disc} ${isWinning(row, index) ? "won" : ""}` })),
    );
  };
  return h("div.connect-four", h("div", grid[0].map(column)), h("small", `${seats[0]} is red, and ${seats[1]} yellow.`));
}

export const css = `
.connect-four { width: min(100%, 440px); text-align: center; }
.connect-four div { display: grid; grid-template-columns: repeat(7, 1fr); padding: 8px; margin-bottom: 8px; border-radius: 16px; background: #2457b8; }
.connect-four button { display: grid; grid-template-columns: 1fr; gap: 6px; padding: 4px 3px; min-width: 0; border: 0; border-radius: 99px; background: none; outline-color: #fff; }
.connect-four button[aria-disabled="false"]:hover { background: #fff4; }
.connect-four span { aspect-ratio: 1; border-radius: 50%; background: var(--card); box-shadow: inset 0 2px 3px #0005; }
.connect-four .red { background: #e5484d; }
.connect-four .yellow { background: #f7c934; }
.connect-four .won { box-shadow: inset 0 0 0 5px #fff; }
`;
