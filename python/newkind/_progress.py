"""Showing what the library reports."""

import sys
import warnings
from typing import Any


class Progress:
    """Bars and notes on stderr. With `shown=None` they appear in a notebook and on a terminal."""

    def __init__(self, shown: bool | None) -> None:
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.shown = is_watched if shown is None else shown
        self.bar: Any = None

    def note(self, message: str) -> None:
        if self.shown:
            print("".join(c if c.isprintable() else repr(c)[1:-1] for c in message), file=sys.stderr)

    def begin(self, task: str, done: int, total: int) -> None:
        self.end()
        if self.shown and done < total:
            with warnings.catch_warnings():
                # Without ipywidgets tqdm warns, and then draws in text.
                warnings.simplefilter("ignore")
                from tqdm.auto import tqdm
            self.bar = tqdm(desc=task, initial=done, total=total)

    def advance(self, units: int) -> None:
        if self.bar is not None:
            self.bar.update(units)

    def end(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None
