// A game's rules, from the tree that the server makes of them.

import { h } from "./dom.js";

const draw = (node) => (typeof node === "string" ? node : h(node[0], node.slice(1).map(draw)));

export const rulesText = ({ body, technical }) =>
  h("div.stack.rules", body.map(draw), technical.length > 0 && h("details", h("summary", "Technical details"), h("div.stack", technical.map(draw))));
