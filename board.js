// How `trialyard web` draws this game. The page picks up a board.js that lies beside the trial file.

const SHAPES = {
  ROCK: "M22 66 17 44 36 22 66 20 85 45 78 72 48 81Z M36 22 45 46 85 45 M45 46 48 81",
  PAPER: "M26 14H60L76 30V86H26Z M60 14V30H76 M37 48H65 M37 60H65 M37 72H54",
  SCISSORS: "M30 12 62 64 M70 12 38 64 M42 73a11 11 0 1 0-.1.1Z M80 73a11 11 0 1 0-.1.1Z",
};

export const usesText = true; // for the score, which is not in the observation

export const fits = (view) => view.observation_type === "rps.Observation";

// `act` is null unless it is this seat's turn. `h(tag, attributes, ...children)` makes an element.
export function draw({ observation: { me, them }, text, tick, seat, seats, action, act }, h) {
  const shape = (move) => h("svg", { viewBox: "0 0 100 100" }, h("path", { d: SHAPES[move] ?? "M40 50H60" }));
  const hand = (name, state) =>
    h("figure", { class: state?.won_last ? "won" : "" }, shape(state?.last_move), h("figcaption", name, h("small", state?.last_move ?? "no move yet")));
  const choice = (move) =>
    h(
      "button",
      { "data-key": move, "aria-disabled": !act, "aria-pressed": action?.move === move, onclick: () => act?.({ move }) },
      shape(move),
      move,
    );
  const opponent = seats.find((name) => name !== seat);
  const verdict = !me?.last_move ? "vs" : me.won_last ? "beats" : them.won_last ? "loses to" : "ties";
  const [, mine, theirs] = tick ? (text?.match(/won (\d+) rounds and they have won (\d+)/) ?? []) : [null, "0", "0"];
  return h(
    "div.rps",
    h("p", act || action ? `Round ${tick + 1}` : `Rounds played: ${tick}`, mine && ` · ${seat} ${mine}, ${opponent} ${theirs}`),
    h("div", hand(seat, me), h("b", verdict), hand(opponent, them)),
    (act || action) && h("div", Object.keys(SHAPES).map(choice)),
  );
}

export const css = `
.rps { display: grid; gap: 24px; width: min(100%, 420px); text-align: center; }
.rps div { display: grid; grid-template-columns: repeat(3, minmax(0, 1fr)); gap: 10px; align-items: center; }
.rps svg { width: 100%; fill: none; stroke: currentColor; stroke-width: 5; stroke-linecap: round; stroke-linejoin: round; }
.rps figure { margin: 0; }
.rps figure svg { padding: 14px; border-radius: 50%; background: var(--well); }
.rps .won svg { color: var(--good); background: var(--good-wash); }
.rps small { display: block; }
.rps button { flex-direction: column; padding: 10px; font-size: 0.8rem; }
.rps button svg { width: 60%; }
.rps button[aria-pressed="true"] { border-color: var(--accent); background: var(--accent-wash); }
`;
