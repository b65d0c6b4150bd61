"""The building blocks of pages: sections, and the cells inside them.

They hold plain text. The templates escape it and remove control characters.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

# The most autocomplete suggestions that a field offers.
MOST_OFFERED = 500
# Text up to this long stays on one line in a table.
SHORT = 40

# A badge's Bootstrap colour is chosen by the first word of its text.
_TONES = {
    "primary": ("running",),
    "success": ("succeeded", "live", "done"),
    "danger": ("failed", "no_resource", "dead", "held", "unserved", "lost", "failing", "behind"),
    "warning": (
        *("expired", "quarantined", "probation", "silent", "draining"),
        *("stopping", "paused", "cut_off", "skipped", "worse"),
    ),
}


def is_empty(cell: object) -> bool:
    return cell in (None, "", ())


def key_of(*identity: object) -> str:
    """Return a stable key for a row or a form, by which `refresh.js` finds it after a refresh."""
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
    """A list of dimensions or tags. If `most` is set, only that many are shown."""

    pairs: Sequence[str]
    href: str | None = None
    most: int | None = None


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Field:
    """A text input."""

    name: str
    label: str
    example: str = ""
    # Autocomplete suggestions. The operator can also type any other text.
    offered: Sequence[str] = ()


@dataclass(frozen=True)
class Choices:
    """A group of checkboxes that share a name. `labels` maps each value to its label."""

    name: str
    labels: Mapping[str, str]


@dataclass(frozen=True)
class Button:
    """A form that runs an action from `actions.py`, after a confirmation page if `confirm`."""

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
    """Which rows of a long list are shown, with links to the other pages."""

    total: int
    offset: int
    size: int
    links: Sequence[Link]
    # True if counting has stopped at `total`.
    has_more: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    # If there are no columns, the first cell of each row is that row's heading.
    columns: Sequence[str]
    # A cell is an instance of one of the classes above, a tuple of those, or a plain value.
    rows: Sequence[Sequence[object]]
    empty: str = ""
    pager: Pager | None = None
    # How many leading columns identify a row. They make up its key (see `key_of`).
    key_columns: int = 1

    @property
    def visible_columns(self) -> list[int]:
        """The indexes of the columns that have at least one non-empty cell."""
        cells = zip(*self.rows, strict=True)
        return [at for at, column in enumerate(cells) if not all(map(is_empty, column))]


@dataclass(frozen=True)
class FilterForm:
    """A GET form, which loads a page with the typed values as its query string."""

    fields: Sequence[Field]
    choices: Sequence[Choices] = ()
    # Each button's `href` is the page to load. An empty one means the current page.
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
    """Text in a box that stays scrolled to the end. The caller must remove control characters."""

    title: str
    text: str
    links: Sequence[Link]


@dataclass(frozen=True)
class Block:
    """Preformatted text, with one cell per line."""

    title: str
    lines: Sequence[object]
    # If false, long lines do not wrap and the block scrolls sideways.
    wraps: bool = True


class Drawing:
    """The base of sections that have a template of their own, which gets them as `section`."""

    template: ClassVar[str]


Section = Drawing | Log | Table | FilterForm | Notice | Heading | Buttons | Totals | Block


def facts(title: str, by_label: Mapping[str, object]) -> Table:
    """Return a table of labels and values, leaving out the values that are empty or zero."""
    return Table(title, [], [(label, cell) for label, cell in by_label.items() if cell])
