"""The guides to PettingZoo's games with hidden information."""

import re
from typing import Any

from trialyard.games.adapters.guides.guide import Guide, Move, Names, same_for_all

_SUITS = {"S": "♠", "H": "♥", "D": "♦", "C": "♣"}
_LIMIT_MOVES = ("call", "raise", "fold", "check")
_NO_LIMIT_MOVES = ("fold", "check or call", "raise half pot", "raise pot", "all in")
_BETTING = "The last player who has not folded takes the pot, or else the best hand does. A game is one hand."
_HOLDEM = (
    "Each player has two hidden cards, and five more are dealt to the table: three, then one, then one. There is a "
    "round of betting before each deal and after the last, with blinds of 1 and 2. A hand is any five of your cards "
    "and the table's."
)
_COLOURS = {"R": "red", "Y": "yellow", "G": "green", "W": "white", "B": "blue"}


def _cards(held: str | list[str] | None) -> str:
    """Writes cards for a reader. RLCard gives each as its suit and rank, such as "ST" for the ten of spades."""
    cards = [held] if isinstance(held, str) else held or []
    return " ".join(rank.replace("T", "10") + _SUITS[suit] for suit, rank in map(tuple, cards)) or "none"


def _poker_text(game: Any, seat: int, _: Move | None) -> str:
    """Returns what one player knows of a hand of poker. The page's board parses these lines too."""
    seen = game.env.get_state(seat)["raw_obs"]
    names = game.possible_agents
    chips = seen["all_chips"]
    left = seen.get("stakes")  # only no-limit Hold'em has these
    moves = [
        f"{names[player]} {move if isinstance(move, str) else _NO_LIMIT_MOVES[move.value]}"
        for player, move in game.env.action_recorder
    ]
    to_call = max(chips) - chips[seat]
    lines = {
        "Your cards": _cards(seen["hand"]),
        "Table": _cards(seen.get("public_cards", seen.get("public_card"))),
        "Pot": sum(chips),
        "Put in": ", ".join(f"{name} {count}" for name, count in zip(names, chips, strict=True)),
        "To call": min(to_call, left[seat]) if left else to_call,
        "Chips left": ", ".join(f"{name} {count}" for name, count in zip(names, left, strict=True)) if left else None,
        "Moves": ", ".join(moves) or "none",
    }
    return "\n".join(f"{name}: {value}" for name, value in lines.items() if value is not None)


HOLDEM = Guide(
    same_for_all(*_LIMIT_MOVES),
    lambda game: (
        f"Limit Texas Hold'em. {_HOLDEM} A raise is 2 in the first two rounds and 4 in the others, at most four times "
        f"a round. {_BETTING}"
    ),
    _poker_text,
)
NO_LIMIT_HOLDEM = Guide(
    same_for_all(*_NO_LIMIT_MOVES),
    lambda game: f"No-limit Texas Hold'em, with 100 chips each. {_HOLDEM} {_BETTING}",
    _poker_text,
)
LEDUC = Guide(
    same_for_all(*_LIMIT_MOVES),
    lambda game: (
        "Leduc Hold'em, with two each of J, Q and K. Each player has one hidden card. After a round of betting one "
        "card is dealt to the table, and there is a second round. A raise is 2 in the first and 4 in the second, at "
        f"most twice a round. A pair with the table's card is best, and otherwise the higher card. {_BETTING}"
    ),
    _poker_text,
)


def _hanabi_moves(game: Any, seat: int) -> Names:
    """Returns OpenSpiel's names of the actions in plainer words, in which a hint names the player who is told."""
    import pyspiel

    state = pyspiel.load_game(game.hanabi_env.game_name, game.hanabi_env.config).new_initial_state()
    count = game.action_space(game.possible_agents[seat]).n
    names = []
    for action in range(count):
        written = state.action_to_string(seat, action)
        if hint := re.fullmatch(r"\(Reveal player \+(\d) (?:color|rank) (\w)\)", written):
            told = game.possible_agents[(seat + int(hint[1])) % len(game.possible_agents)]
            names.append(f"tell {told} {_COLOURS.get(hint[2], hint[2])}")
        else:
            names.append(written.strip("()").lower())
    return names


HANABI = Guide(
    _hanabi_moves,
    lambda game: (
        "Hanabi, in which all play together. You see every hand but your own. Build a firework of each colour, by "
        "playing its cards in order from 1. In your turn play or discard a card, by its place from 0, or spend an "
        "information token to tell a player which of their cards have one colour or one rank. A discard wins a token "
        "back. A card that does not fit costs a life, and with no life left the score is 0. Otherwise it is the number "
        "of cards in the fireworks. Hands are listed from yours on, a card on each line: the card or XX, then what its "
        "holder has been told, then what it may still be."
    ),
    lambda game, seat, _: str(game.hanabi_env.game_state.observation_string(seat)),
)


def _rps_moves(game: Any, seat: int) -> list[str]:
    usual = ["rock", "paper", "scissors", "spock", "lizard"]
    count = game.action_space(game.possible_agents[seat]).n
    return [*usual[:count], *(f"move {number}" for number in range(len(usual), count))]


def _rps_text(game: Any, seat: int, _: Move | None) -> str:
    moves = _rps_moves(game, seat)
    theirs = int(game.observe(game.possible_agents[seat]))  # one past the last move, until a round has been played
    last = f" The other's last move was {moves[theirs]}." if theirs < len(moves) else ""
    return f"{game.num_moves} of {game.max_cycles} rounds have been played.{last}"


def _rps_rules(game: Any) -> str:
    moves = _rps_moves(game, 0)
    beaten = []
    for place, move in enumerate(moves):
        # A move beats those that stand an odd number of places before it, going round.
        losers = [moves[(place - step) % len(moves)] for step in range(1, len(moves), 2)]
        beaten.append(f"{move} beats {' and '.join(losers)}")
    return f"Both players choose without seeing the other's move: {', '.join(beaten)}. A round is worth 1, 0 or -1."


RPS = Guide(_rps_moves, _rps_rules, _rps_text)
