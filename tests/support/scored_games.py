"""A task whose scores are what its agent says they are, and an agent that says what its task tells it to."""

import json

from tool_games import call

import trialyard as ty


class Marked(ty.ToolGame):
    """Give your own scores, as JSON."""

    max_replies = 2

    def start(self, task):
        self.noted = None
        return task["say"]

    @ty.tool
    def note(self, scores: str) -> str:
        """Note scores, which count if no answer follows."""
        self.noted = scores
        return "noted"

    @ty.tool
    def submit(self, answer: str) -> str:
        """End with this answer."""
        self.finish(answer)
        return "thanks"

    def score(self, answer):
        return json.loads(answer or self.noted)


class Repeats(ty.Actor):
    """Says the opening message again, unless that begins with a way to fail, to stall or to submit."""

    def __init__(self, always=""):
        self.always = always

    def restore(self, history):
        self.said = history[0].turn.observation["text"] if history else ""

    def act(self, turn):
        if not turn.tick:
            self.said = self.always or turn.observation["text"]
        way, _, rest = self.said.partition(" ")
        if way == "forfeit":
            raise ty.Forfeit("no")
        if way == "crash":
            raise ty.ContractError("oops")
        if way in ("filter", "outage"):
            raise ty.Unavailable("no words", cause="content_filter" if way == "filter" else "")
        if way == "stall":
            return {"calls": [call("note", scores=rest)]}
        return {"calls": [call("submit", answer=rest)]} if way == "submit" else self.said


def tasks_of(says):
    texts = [say if isinstance(say, str) else json.dumps(say) for say in says]
    return [{"id": f"t{n}", "say": text, "level": "ab"[n % 2]} for n, text in enumerate(texts)]


def marked(*says, game=Marked, others=(), **options):
    """Evaluates `Repeats` on a task for each thing to say, which is a text or else the scores."""
    tasks = tasks_of(says)
    if "by" in options:
        tasks = [{**task, "level": "ab"[n % 2]} for n, task in enumerate(tasks)]
    return ty.evaluate(game, [Repeats, *others], tasks=tasks, **options)
