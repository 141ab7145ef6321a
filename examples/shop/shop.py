from typing import Literal

import trialyard as ty


class Shop(ty.ToolGame):
    """You work for a web shop. Cancel an order if its customer asks, unless it has been shipped."""

    def start(self, task):
        self.orders = task["orders"]
        return task["request"]

    def user_brief(self, task):
        return task["customer"]

    @ty.tool
    def status(self, order: str) -> str:
        """Look an order up."""
        if order not in self.orders:
            raise ty.ToolError(f"there is no order {order}")
        return self.orders[order]

    @ty.tool
    def cancel(self, order: str, reason: Literal["late", "unwanted"]) -> dict:
        """Cancel an order."""
        self.status(order)
        self.orders[order] = "cancelled"
        return {"order": order, "refunded": True}

    def score(self, answer):
        return self.orders == self.task["goal"]
