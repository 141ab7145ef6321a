// Who said what to whom, in order, with the latest in view.

import { brief, h } from "./dom.js";

// A line with no `sender` is the game's own. `me` is whose view it is, if anyone's.
export function conversation(lines, me) {
  const draw = ({ sender, to, content, note }) =>
    sender
      ? h("p.said", { class: sender === me ? "own" : "" }, h("small", sender, to && ` to ${to === "*" ? "everyone" : to}`, note && ` · ${note}`), brief(content))
      : h("p.happened", content);
  return h("div.talk", { role: "log", tabindex: 0, "aria-label": "Conversation" }, h("div.stack", lines.map(draw)));
}
