"""What each sign, label or ticket says. Values are random, so they can be read but not guessed."""

from dataclasses import dataclass
from random import Random

ENTRIES_PER_CARD = 4

# In a pattern, each of these characters stands for one of its choices.
SYMBOLS = {
    "9": "123456789",
    "0": "0123456789",
    "A": "ABCDEFGHKLMNPRSTUVWXYZ",
    "c": "bdfgklmnprstv",
    "v": "aeiou",
}

TITLES = {
    "sign": ("VISITOR INFORMATION", "DELIVERIES", "MAIN ENTRANCE"),
    "label": ("HANDLE WITH CARE", "KEEP DRY", "THIS SIDE UP"),
    "ticket": ("ADMIT ONE", "DAY PASS", "SINGLE JOURNEY"),
}

# A card prints some of its kind's fields, and its twins ask for the rest, so no two may mean the same.
FIELDS = {
    "sign": (
        ("Room", "What is the room number?", "900"),
        ("Floor", "What is the floor number?", "90"),
        ("Extension", "What is the extension?", "9000"),
        ("Street", "What is the street?", "cvcvcv"),
        ("Zone", "What is the zone?", "A90"),
        ("Capacity", "What is the capacity?", "900"),
        ("Permit", "What is the permit number?", "90000"),
        ("Password", "What is the password?", "cvcvc"),
    ),
    "label": (
        ("Batch", "What is the batch number?", "90000"),
        ("Price", "What is the price?", "90.09"),
        ("Quantity", "What is the quantity?", "900"),
        ("Model", "What is the model?", "AA90"),
        ("Shelf", "What is the shelf number?", "A90"),
        ("Origin", "What is the origin?", "cvcvcv"),
        ("Order", "What is the order number?", "9000"),
        ("Crate", "What is the crate number?", "900"),
    ),
    "ticket": (
        ("Seat", "What is the seat number?", "90A"),
        ("Gate", "What is the gate number?", "A90"),
        ("Fare", "What is the fare?", "90.09"),
        ("Destination", "What is the destination?", "cvcvcv"),
        ("Booking", "What is the booking number?", "90000"),
        ("Route", "What is the route number?", "900"),
        ("Locker", "What is the locker number?", "9000"),
        ("Cabin", "What is the cabin number?", "900"),
    ),
}


@dataclass(frozen=True)
class Entry:
    caption: str
    value: str
    question: str
    twin: str


@dataclass(frozen=True)
class Card:
    kind: str
    title: str
    entries: tuple[Entry, ...]


def compose(kind: str, rng: Random) -> Card:
    fields = rng.sample(FIELDS[kind], 2 * ENTRIES_PER_CARD)
    printed, absent = fields[:ENTRIES_PER_CARD], fields[ENTRIES_PER_CARD:]
    entries: list[Entry] = []
    for (caption, question, pattern), (_, twin, _) in zip(printed, absent, strict=True):
        entries.append(Entry(caption, _new_value(pattern, {e.value for e in entries}, rng), question, twin))
    return Card(kind, rng.choice(TITLES[kind]), tuple(entries))


def _new_value(pattern: str, taken: set[str], rng: Random) -> str:
    while True:
        value = "".join(rng.choice(SYMBOLS.get(symbol, symbol)) for symbol in pattern)
        value = value.capitalize() if value.islower() else value
        if value not in taken:
            return value
