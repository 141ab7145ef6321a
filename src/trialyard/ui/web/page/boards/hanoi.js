export const fits = (view) => view.observation_type === "hanoi.Observation";

const GOAL = 2;

export function draw({ observation: { pegs }, tick, legal, act }, h) {
  let from = null;
  const mayChoose = (peg) =>
    Boolean(act) && (peg === from || legal.some((move) => (from === null ? move.from_peg === peg : move.from_peg === from && move.to_peg === peg)));
  const disksOn = (peg) => pegs.flatMap((on, disk) => (on === peg ? [disk + 1] : []));
  const disk = (size) => h("span", { style: { width: `${25 + (70 * size) / pegs.length}%`, "--hue": 215 + (200 * (size - 1)) / pegs.length } });
  const hint = h("small", { role: "status" });
  const buttons = [0, 1, 2].map((peg) =>
    h("button", { "data-key": `peg ${peg}`, "aria-label": `Peg ${peg}: disks ${disksOn(peg).join(", ") || "none"}`, onclick: () => choose(peg) }, disksOn(peg).map(disk)),
  );

  function choose(peg) {
    if (!act) return;
    if (!mayChoose(peg)) return (hint.textContent = refusal(peg));
    if (from !== null && from !== peg) act({ from_peg: from, to_peg: peg });
    from = from === null ? peg : null;
    update();
  }

  function refusal(peg) {
    if (from !== null) return `Disk ${disksOn(from)[0]} cannot go on the smaller disk ${disksOn(peg)[0]}.`;
    return disksOn(peg).length ? `Disk ${disksOn(peg)[0]} has nowhere to go: the other pegs have smaller ones.` : `Peg ${peg} is empty.`;
  }

  function update() {
    buttons.forEach((button, peg) => Object.assign(button, { ariaDisabled: !act, ariaPressed: peg === from }));
    hint.textContent = !act ? "" : from === null ? "Choose the peg to take a disk from." : "Choose the peg to put it on.";
  }

  update();
  const labels = buttons.map((_, peg) => h("small", peg === GOAL ? `Peg ${peg}, the goal` : `Peg ${peg}`));
  const count = h("p", `Moves tried: ${tick}. The shortest solution has ${2 ** pegs.length - 1}.`);
  return h("div.hanoi", { style: { "--disk": `${Math.min(26, 170 / pegs.length)}px` } }, h("div.pegs", buttons), h("div", labels), count, hint);
}

export const css = `
.hanoi { width: min(100%, 520px); text-align: center; }
.hanoi div { display: grid; grid-template-columns: repeat(3, 1fr); }
.hanoi .pegs { border-bottom: 10px solid var(--muted); border-radius: 0 0 6px 6px; margin-bottom: 8px; }
.hanoi button { display: flex; flex-direction: column; justify-content: end; align-items: center; gap: 0; height: 230px; padding: 0 4px;
  border: 0; border-radius: 12px 12px 0 0; background: linear-gradient(var(--line) 0 0) bottom / 8px 82% no-repeat; }
.hanoi button[aria-disabled="false"]:hover, .hanoi button[aria-pressed="true"] { background-color: var(--accent-wash); }
.hanoi span { height: var(--disk); border-radius: 99px; background: hsl(var(--hue) 65% 52%); box-shadow: inset 0 -3px #0003; transition: translate 0.12s; }
.hanoi [aria-pressed="true"] span:first-child { translate: 0 -28px; }
`;
