"""Turns the Markdown of a game's rules into a tree, from which the page makes elements and text nodes."""

import functools
import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

# No raw HTML and no entities, so that both stay the text that they are.
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["entity", "lheading"])
_TECHNICAL = re.compile(r"(observation|state) space|actions? mask|^(observations?|info(rmation)?|arguments)$", re.I)
Node = str | list[Any]
"""Text, or a tag followed by its children."""


@functools.lru_cache(maxsize=64)
def drawn_rules(text: str) -> dict[str, Any] | None:
    """Returns the rules as nodes, or None if there are none. Sections for programmers are apart, in `technical`.

    Rules with no heading are kept as plain text, in which a * or an indent may well be part of a board.
    """
    blocks = SyntaxTreeNode(_MARKDOWN.parse(text)).children
    if not any(block.type == "heading" and block.children[0].content for block in blocks):
        return {"body": [["p.prose", text]], "technical": [], "length": len(text)} if text else None
    body: list[Node] = []
    technical: list[Node] = []
    technical_level = ""  # within a technical section, the tag of its heading, such as "h2"
    for block in blocks:
        if block.type == "heading":
            is_within_technical = bool(technical_level) and block.tag > technical_level
            if not is_within_technical:
                technical_level = block.tag if _TECHNICAL.search(block.children[0].content) else ""
        if technical_level:
            technical.append(_node(block))
        else:
            body.append(_node(block))
    return {"body": body, "technical": technical, "length": len(text)}


def _node(node: SyntaxTreeNode) -> Node:
    """Returns the page's node for one of the Markdown parser's, with all its children."""
    children = [_node(child) for child in node.children]
    match node.type:
        case "text":
            return node.content
        case "softbreak":
            return " "
        case "heading":
            return ["h3", *children]
        case "fence" | "code_block":
            return ["pre", node.content]
        case "code_inline":
            return ["code", node.content]
        case "inline" | "link" | "image":  # the page leads to no other site, and loads nothing from one
            return ["span", *children]
    return [node.tag, *children]
