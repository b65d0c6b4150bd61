"""What pages are made of. The templates escape all of it, and take out control characters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from taskqueues.ops.sampler import HISTORY_POINTS

_TONES = {
    "primary": ("running",),
    "success": ("succeeded", "live", "done"),
    "danger": ("failed", "no_resource", "dead", "held", "unserved", "lost"),
    "warning": (
        "expired",
        "quarantined",
        "probation",
        "silent",
        "draining",
        "stopping",
        "paused",
        "cut_off",
    ),
}


@dataclass(frozen=True)
class Link:
    text: object
    href: str


@dataclass(frozen=True)
class Badge:
    text: str
    href: str | None = None
    title: object = None

    @property
    def tone(self) -> str:
        word = self.text.partition(" ")[0].removesuffix(":")
        return next((tone for tone, words in _TONES.items() if word in words), "secondary")


@dataclass(frozen=True)
class Pairs:
    """Dimensions or tags."""

    pairs: Sequence[str]
    href: str | None = None
    most: int | None = 8


@dataclass(frozen=True)
class Prose:
    """Text that may wrap, unlike a cell's other contents."""

    text: object


@dataclass(frozen=True)
class LineBreak:
    """What follows it in a cell goes on a new line."""


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Chart:
    values: Sequence[float]

    @property
    def points(self) -> str:
        """An SVG polyline in a box of 100 by 20, with the present at the right."""
        top, step = max(*self.values, 1), 100 / HISTORY_POINTS
        return " ".join(
            f"{100 - age * step:.1f},{19 - 18 * value / top:.1f}"
            for age, value in enumerate(reversed(self.values))
        )


@dataclass(frozen=True)
class Button:
    """A form for one of `actions.py`. With `confirm`, it leads to a question first."""

    label: str
    action: str
    fields: Mapping[str, str]
    # What the operator can type, by name, with a hint.
    inputs: Mapping[str, str] = field(default_factory=dict)
    confirm: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    # Without any, each row's first cell is its heading.
    columns: Sequence[str]
    # A cell is one of the above, a tuple of them, or a plain value.
    rows: Sequence[Sequence[object]]
    empty: str = ""


@dataclass(frozen=True)
class Filter:
    """A form that loads this page again with one argument."""

    name: str
    hint: str


@dataclass(frozen=True)
class Notice:
    tone: str
    lines: Sequence[object]


@dataclass(frozen=True)
class Heading:
    cells: tuple[object, ...]


@dataclass(frozen=True)
class Buttons:
    cells: tuple[object, ...]


@dataclass(frozen=True)
class Totals:
    cells: Mapping[str, object]


@dataclass(frozen=True)
class Log:
    """Text in a box that stays scrolled to its end. Its control characters are already out."""

    title: str
    text: str
    links: Sequence[Link]


@dataclass(frozen=True)
class Block:
    """Preformatted lines, each a cell."""

    title: str
    lines: Sequence[object]


Section = Log | Table | Filter | Notice | Heading | Buttons | Totals | Block
