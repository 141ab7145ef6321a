import { textBox } from "../inputs.js";
import { conversation } from "../talk.js";

export const fits = (view) => view.observation_type === "werewolf.Observation";

const ROLES = { VILLAGER: "a villager", SEER: "the seer", WOLF: "a wolf" };
const TASKS = { VOTE: "Vote a player out", WOLF: "Choose a player to kill", SEER: "Choose a player to learn about" };
const EVENTS = {
  VOTED: ({ player, target }) => `${player} voted for ${target}`,
  VOTED_OUT: ({ target }) => `${target} was voted out`,
  TIED: () => "The vote was tied, and nobody is out",
  KILLED: ({ target, day }) => `${target} was killed in night ${day}`,
  CHOSE: ({ player, target }) => `Among the wolves: ${player} chose ${target}`,
  SAW_WOLF: ({ target }) => `The seer alone learns: ${target} is a wolf`,
  SAW_NO_WOLF: ({ target }) => `The seer alone learns: ${target} is not a wolf`,
  WOLVES_WON: () => "The wolves have won",
  VILLAGE_WON: () => "The village has won",
};

export function draw(view, h) {
  const { me, role, phase, day, alive, wolves, events } = view.observation;
  const lines = events.map((event) => (event.kind === "SAID" ? { sender: event.player, content: event.text } : { content: EVENTS[event.kind](event) }));
  const others = wolves.filter((name) => name !== me);
  const who = `${view.playing ? "You are" : `${me} is`} ${ROLES[role]}${others.length ? `, with ${others.join(" and ")}` : ""}.`;
  const seat = (name) => h(alive.includes(name) ? "span.badge" : "s.badge", { "data-tone": name === me ? "live" : "plain" }, name, !alive.includes(name) && " is out");
  if (view.action && phase === "TALK") lines.push({ sender: me, content: view.action.text });
  return h(
    "div.stack.werewolf",
    h("div.turn", h("b", who), phase !== "OVER" && h("span.muted", `${phase === "NIGHT" ? "Night" : "Day"} ${day}`)),
    h("div.row", view.seats.map(seat)),
    lines.length > 0 && conversation(lines, me),
    view.action && phase !== "TALK" && h("p.happened", `You chose ${view.action.text}`),
    view.act && (phase === "TALK" ? speech(view, h) : choice(view, TASKS[phase === "NIGHT" ? role : phase], h)),
  );
}

function speech({ act, rejected_action: rejected }, h) {
  const text = textBox({ "aria-label": "What you say to everyone", placeholder: "What you say to everyone", value: rejected?.text ?? "" });
  const onsubmit = (event) => (event.preventDefault(), act({ text: text.value }));
  return h("form.stack", { onsubmit }, text, h("button.primary", "Say"));
}

const choice = ({ act, legal }, task, h) =>
  h("div.row.moves", { role: "group", "aria-label": task }, h("b", `${task}:`), legal.map((move) => h("button", { onclick: () => act(move), "data-key": move.text }, move.text)));

export const css = ".werewolf { width: 100%; }";
