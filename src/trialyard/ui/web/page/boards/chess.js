// PettingZoo's. A move's name is in UCI notation, such as e2e4 or b7b8n.

import { grid } from "../grid.js";

const [FILES, RANKS, KINDS] = [[..."abcdefgh"], [..."87654321"], [..."pnbrqk"]];
const NAMES = { p: "pawn", n: "knight", b: "bishop", r: "rook", q: "queen", k: "king" };
const SIGNS = { p: "♟\ufe0e", n: "♞", b: "♝", r: "♜", q: "♛", k: "♚" }; // U+FE0E keeps the pawn from being an emoji
const SIDES = ["white", "black"];

export function fits({ observation }) {
  const rows = observation?.observation;
  return rows?.length === 8 && rows[0]?.length === 8 && rows[0][0]?.length === 111;
}

// Planes 7 to 12 are the seat's pieces, and 13 to 18 the other's. Black is shown the ranks in reverse.
function position(planes, me) {
  const pieces = new Map();
  planes.forEach((cells, row) =>
    cells.forEach((cell, file) => {
      for (const [plane, isThere] of cell.slice(7, 19).entries()) {
        const [kind, side, rank] = [KINDS[plane % 6], SIDES[plane < 6 ? me : 1 - me], me ? row + 1 : 8 - row];
        // A pawn that has just moved two squares is put on its side's first rank, where there may be a piece too.
        if (isThere) pieces.set(FILES[file] + (kind === "p" ? ({ 1: 4, 8: 5 }[rank] ?? rank) : rank), { kind, side });
      }
    }),
  );
  return pieces.size ? pieces : firstPosition(); // the planes are empty until a move has been made
}

function firstPosition() {
  const ranks = [[1, "rnbqkbnr", "white"], [2, "pppppppp", "white"], [7, "pppppppp", "black"], [8, "rnbqkbnr", "black"]];
  return new Map(ranks.flatMap(([rank, kinds, side]) => FILES.map((file, index) => [file + rank, { kind: kinds[index], side }])));
}

// A seat is shown nothing between its move and its next turn.
function play(pieces, move) {
  const [from, to] = [move.slice(0, 2), move.slice(2, 4)];
  const { kind, side } = pieces.get(from);
  if (kind === "p" && from[0] !== to[0] && !pieces.has(to)) pieces.delete(to[0] + from[1]);
  const castling = kind === "k" && from[0] === "e" && { g: "hf", c: "ad" }[to[0]];
  if (castling) play(pieces, castling[0] + to[1] + castling[1] + to[1]);
  pieces.delete(from);
  pieces.set(to, { kind: promotes(kind, to) ? (move[4] ?? "q") : kind, side });
}

const promotes = (kind, to) => kind === "p" && "18".includes(to[1]);

export function draw({ observation, seat, seats, legal, names, playing, action_text: played, act }, h) {
  const me = seats.indexOf(seat);
  const pieces = position(observation.observation, me);
  if (played) play(pieces, played);
  const moves = act ? names : [];
  const turned = (list) => (playing && me ? list.toReversed() : list);
  const { element, buttons } = grid(turned(FILES), turned(RANKS), playing && choose);
  const promotion = h("div.row.moves");
  let from = null;

  function choose(square) {
    const places = moves.flatMap((move, place) => (from && move.startsWith(from + square) ? [place] : []));
    const offer = (place) => h("button", { onclick: () => act(legal[place]) }, NAMES[moves[place][4] ?? "q"]);
    promotion.replaceChildren(...(places.length > 1 ? places.map(offer) : []));
    if (places.length > 1) return promotion.firstChild.focus();
    if (places.length) act(legal[places[0]]);
    from = square !== from && moves.some((move) => move.startsWith(square)) ? square : null;
    update();
  }

  function update() {
    for (const [square, button] of buttons) {
      const piece = pieces.get(square);
      const isTarget = Boolean(from) && moves.some((move) => move.startsWith(from + square));
      const isDark = (FILES.indexOf(square[0]) + Number(square[1])) % 2 === 1;
      Object.assign(button, {
        className: [piece?.side, isDark && "dark", isTarget && "target"].filter(Boolean).join(" "),
        textContent: piece ? SIGNS[piece.kind] : "",
        ariaLabel: `${square}: ${piece ? `${piece.side} ${NAMES[piece.kind]}` : "empty"}`,
        ariaDisabled: !isTarget && !moves.some((move) => move.startsWith(square)),
        ariaPressed: square === from,
      });
    }
  }

  update();
  return h("div.chess.stack", element, promotion, h("small", `${seats[0]} is White, and ${seats[1]} Black.`));
}

export const css = `
.chess { width: min(100%, 480px); text-align: center; container-type: inline-size; }
.chess .grid button { background: #eedcb8; color: #111; font-size: 9cqw; line-height: 1; }
.chess .grid .dark { background: #b3875c; }
.chess .grid .white { color: #fff; -webkit-text-stroke: 2px #111; paint-order: stroke; }
.chess .grid .target { box-shadow: inset 0 0 0 4px #2a7d46; }
.chess .grid [aria-pressed="true"] { background: #8fc48f; }
`;
