"""What a command prints last: one table, and at most five lines beside it."""

import textwrap

from ..tables.table import TIE, Table
from ..wording.alerts import Alerts, alert_lines, alert_summaries
from ..wording.phrases import capitalised, joined, sentence, so_many
from ..wording.reference import training_commands
from .characters import printable
from .plain import TERMINAL_WIDTH, grid

# Between the table and the last line, which counts all that they leave out.
_NOTE_LINES = 3


def short_text(table: Table, alerts: Alerts, others: list[Table], heading: str) -> str:
    """The table under a heading, with what would change a reader's conclusion.

    Alerts come first, and are never left out. `others` are the tables that --verbose adds.
    The `heading` stands in for a caption that is longer than a line.
    """
    wanted = table.untrained or [cell for one in others for cell in one.untrained]
    commands = training_commands(wanted)
    lines = _alert_lines(alerts, _NOTE_LINES - 1 - bool(commands))
    if commands:
        more = f"  # 1 of {len(commands)}; see --verbose" if commands[1:] else ""
        # A command that was cut short could not be run.
        where = "n/a" if table.untrained else "the other tables' n/a"
        lines.append(f"To fill in {where}: {printable(commands[0])}{more}")
    flags = [f"({letter}) {flag}" for flag, letter in table.flag_letters.items()]
    caveats = [sentence(capitalised(phrase)) for phrase in table.caveats]
    room = _NOTE_LINES - len(lines)
    # The weightiest caveat may run on, as long as the flags keep a line.
    first = textwrap.wrap(
        printable(joined(*caveats[:1])), TERMINAL_WIDTH, max_lines=max(room - 1, 1), placeholder="…"
    )
    lines += first[:-1]
    packed, left_out = _packed([*first[-1:], *flags, *caveats[1:]], _NOTE_LINES - len(lines))
    count = left_out + len(table.letters) + len(table.explanations) + len(table.remarks)
    rest = joined(
        so_many(count, "more note") if count else "More",
        so_many(len(others), "more table") if others else "",
        by=" and ",
    )
    last = joined(_signs(table), f"{rest}: see --verbose or report.html.")
    heading = table.caption if len(table.caption) < TERMINAL_WIDTH else heading
    return "\n".join([_clipped(sentence(heading)), grid(table, True), *lines, *packed, last])


def _alert_lines(alerts: Alerts, room: int) -> list[str]:
    if len(lines := alert_lines(alerts)) <= room:
        return list(map(_clipped, lines))
    named, counted = map(printable, alert_summaries(alerts))
    return [named if len(named) <= TERMINAL_WIDTH else counted]


def _packed(notes: list[str], room: int) -> tuple[list[str], int]:
    """The notes in so many lines, each in the first with room, and how many found none."""
    lines, left_out = [""] * room, 0
    for note in map(_clipped, notes):
        fitting = (n for n, line in enumerate(lines) if len(joined(line, note)) <= TERMINAL_WIDTH)
        if (number := next(fitting, None)) is None:
            left_out += 1
        else:
            lines[number] = joined(lines[number], note)
    return list(filter(None, lines)), left_out


def _signs(table: Table) -> str:
    entries = [entry for row in table.rows for entry in row]
    needed = {
        "* Best.": any(entry.standing == "best" for entry in entries),
        "+ Second.": any(entry.standing == "second" for entry in entries),
        f"{TIE} Gap not proven.": any(entry.tied for entry in entries),
    }
    return joined(*(sign for sign, shown in needed.items() if shown))


def _clipped(text: str) -> str:
    text = printable(text)
    return text if len(text) <= TERMINAL_WIDTH else text[: TERMINAL_WIDTH - 1] + "…"
