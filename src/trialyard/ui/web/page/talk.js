// Who said what to whom, in order, with the latest in view.

import { brief, h } from "./dom.js";

// `me` is whose view it is. A line with no sender tells what happened.
export function conversation(lines, me) {
  const draw = ({ sender, to, content }) =>
    sender === undefined ? h("p.happened", content) : h("p.said", { class: sender === me ? "own" : "" }, h("small", sender, to && ` to ${to === "*" ? "everyone" : to}`), brief(content));
  return h("div.talk", { role: "log", tabindex: 0, "aria-label": "Conversation" }, h("div.stack", lines.map(draw)));
}
