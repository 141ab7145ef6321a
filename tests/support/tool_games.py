"""Tasks with tools, and an actor that gives the replies that it is told to."""

from typing import Literal

import trialyard as ty

TASK = {"id": "t1", "request": "Cancel A1.", "orders": {"A1": "open"}, "goal": {"A1": "cancelled"}, "wish": "SECRET"}


def call(name, /, **arguments):
    return {"name": name, "arguments": arguments}


CANCEL = {"calls": [call("cancel", order="A1", reason="late")]}


class Desk(ty.ToolGame):
    """Look after the orders."""

    def start(self, task):
        self.orders = task["orders"]
        return task["request"]

    @ty.tool
    def status(self, order: str) -> str:
        """Look an order up.

        Args:
            order: Its id.
        """
        if order not in self.orders:
            raise ty.ToolError(f"there is no order {order}")
        return self.orders[order]

    @ty.tool
    async def cancel(self, order: str, reason: Literal["late", "unwanted"]) -> dict:
        """Cancel an order."""
        self.status(order)
        self.orders[order] = "cancelled"
        return {"refunded": True}

    def score(self, answer):
        return self.orders == self.task["goal"]


class Counter(Desk):
    """Serve the customer."""

    def user_brief(self, task):
        return f"Your wish is {task['wish']}."


class Refunds(Counter):
    @ty.tool
    def refund(self, cents: int, items: list[str], share: float | None = None) -> list:
        """Pay some of an order back."""
        return [cents, items, share]


class Quiz(ty.ToolGame):
    """Answer with the number alone."""

    def start(self, task):
        return task["question"]

    def score(self, answer):
        return {"length": len(answer), "success": answer == self.task["answer"]}


def saying(*replies):
    """Returns an actor that gives these replies in turn, and then the last again."""

    class Says(ty.Actor):
        def on_start(self, seat):
            self.left = list(replies)

        def restore(self, history):
            for _ in history:
                self.act(None)

        def act(self, turn):
            return self.left.pop(0) if len(self.left) > 1 else self.left[0]

    return Says


Cancels = saying(CANCEL, "Done.")
Leaves = saying({"text": "Bye.", "calls": [call("end_conversation")]})
