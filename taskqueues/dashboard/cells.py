"""What pages are made of. The templates escape all of it, and take out control characters."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

MOST_OFFERED = 500
# Text up to this long stays on one line in a table.
SHORT = 40

# By a badge's first word.
_TONES = {
    "primary": ("running",),
    "success": ("succeeded", "live", "done"),
    "danger": ("failed", "no_resource", "dead", "held", "unserved", "lost", "failing", "behind"),
    "warning": (
        *("expired", "quarantined", "probation", "silent", "draining"),
        *("stopping", "paused", "cut_off", "skipped"),
    ),
}


def is_empty(cell: object) -> bool:
    return cell in (None, "", ())


def key_of(*identity: object) -> str:
    """Return what tells a row or a form from its neighbours when the page is refreshed."""
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Link:
    text: object
    href: str


@dataclass(frozen=True)
class Badge:
    text: str
    href: str | None = None

    @property
    def tone(self) -> str:
        word = self.text.partition(" ")[0].removesuffix(":")
        return next((tone for tone, words in _TONES.items() if word in words), "secondary")


@dataclass(frozen=True)
class Pairs:
    """Dimensions or tags."""

    pairs: Sequence[str]
    href: str | None = None
    most: int | None = None


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Chart:
    values: Sequence[float]

    @property
    def points(self) -> str:
        """An SVG polyline in a box of 100 by 20, with the present at the right."""
        top, step = max(*self.values, 1), 100 / max(len(self.values) - 1, 1)
        return " ".join(
            f"{100 - age * step:.1f},{19 - 18 * value / top:.1f}"
            for age, value in enumerate(reversed(self.values))
        )


@dataclass(frozen=True)
class Field:
    """Something for the operator to type."""

    name: str
    label: str
    example: str = ""
    # Names to offer. Any other text can be typed too.
    offered: Sequence[str] = ()


@dataclass(frozen=True)
class Choices:
    """Checkboxes under one name, with the label of each value."""

    name: str
    labels: Mapping[str, str]


@dataclass(frozen=True)
class Button:
    """A form for one of `actions.py`. With `confirm`, it leads to a question first."""

    label: str
    action: str
    hidden: Mapping[str, str]
    fields: Sequence[Field] = ()
    confirm: bool = False

    @property
    def key(self) -> str:
        return key_of(self.action, self.hidden)


@dataclass(frozen=True)
class Pager:
    """Which rows of a list are on show."""

    total: int
    offset: int
    size: int
    links: Sequence[Link]


@dataclass(frozen=True)
class Table:
    title: str
    # Without any, each row's first cell is its heading.
    columns: Sequence[str]
    # A cell is one of the above, a tuple of them, or a plain value.
    rows: Sequence[Sequence[object]]
    empty: str = ""
    pager: Pager | None = None
    # How many of the first columns it takes to tell the rows apart.
    key_columns: int = 1

    @property
    def visible_columns(self) -> list[int]:
        """The positions of the columns that have something to show."""
        cells = zip(*self.rows, strict=True)
        return [at for at, column in enumerate(cells) if not all(map(is_empty, column))]


@dataclass(frozen=True)
class FilterForm:
    """A form that loads a page with what is typed as its arguments."""

    fields: Sequence[Field]
    choices: Sequence[Choices] = ()
    # Its buttons, each with the page that it loads.
    buttons: Sequence[Link] = (Link("Filter", ""),)


@dataclass(frozen=True)
class Notice:
    tone: str
    lines: Sequence[object]


@dataclass(frozen=True)
class Heading:
    cells: tuple[object, ...]
    below: object = None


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
    # If false, its lines keep their shape and it scrolls sideways.
    wraps: bool = True


Section = Log | Table | FilterForm | Notice | Heading | Buttons | Totals | Block


def facts(title: str, by_label: Mapping[str, object]) -> Table:
    """Return a table of those that are neither empty nor zero."""
    return Table(title, [], [(label, cell) for label, cell in by_label.items() if cell])
