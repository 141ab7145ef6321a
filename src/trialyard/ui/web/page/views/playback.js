// Where in a trial the viewer is, and the slider, buttons and keys that move through it.

import { h, link } from "../dom.js";

const JUMPS = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };
const PLAY_INTERVAL = 600;

// `wanted` is the tick in the address, if any. `onMove` is called when the viewer has moved.
export function playback(info, wanted, signal, onMove) {
  let isLive = wanted === undefined && !info.end;
  let position = Math.max(0, Math.floor(Number(wanted)) || 0);
  let [last, player, remembering] = [0, null, null];
  const slider = h("input", { type: "range", min: 0, "aria-label": "Tick", oninput: () => go(Number(slider.value)) });
  const step = (text, name, by) => h("button", { "aria-label": name, title: name, onclick: () => go(position + by) }, text);
  const play = h("button", { onclick: () => togglePlay() }, "Play");
  const follow = h("button", { onclick: () => ((isLive = true), update(info), onMove()) }, "Follow");

  function update(fresh) {
    info = fresh;
    last = Math.max(info.last_tick, info.is_whole ? 0 : info.ticks);
    position = Math.max(0, isLive ? info.last_tick : Math.min(position, last));
    Object.assign(slider, { max: last, value: position });
    follow.hidden = Boolean(info.end) || isLive;
  }

  function go(tick, keepPlaying) {
    if (!keepPlaying) togglePlay(false);
    [isLive, position] = [false, tick];
    update(info);
    onMove();
    clearTimeout(remembering); // browsers limit how often the address may change
    remembering = setTimeout(() => signal.aborted || history.replaceState(null, "", link("trial", { id: info.id, tick: position })), 300);
  }

  function togglePlay(on = !player) {
    clearInterval(player);
    if (on && position >= last) go(0);
    player = on && setInterval(() => go(position + 1, position + 1 < last), PLAY_INTERVAL);
    play.textContent = on ? "Pause" : "Play";
  }

  function onKey(event) {
    const isTyping = event.target.matches("input:not([type=range]), select, textarea, pre, .talk, .latest");
    if (isTyping || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key in JUMPS) go(position + JUMPS[event.key]);
    else if (event.key === " " && !event.target.matches("button, summary")) togglePlay();
    else return;
    event.preventDefault();
  }

  addEventListener("keydown", onKey, { signal });
  signal.addEventListener("abort", () => clearInterval(player));
  const buttons = h("div.row.controls", step("«", "First tick", -Infinity), step("‹", "Previous tick", -1), play, step("›", "Next tick", 1), step("»", "Last tick", Infinity), follow);
  return { element: [slider, buttons, h("small.keys", "← → step · PgUp PgDn ten · Home End · Space plays")], position: () => position, go, update };
}
