"""Python's collector walks the framework's objects again and again."""

from collections.abc import Iterator

from ...records import Change
from .case import Case


def changes(case: Case) -> Iterator[Change]:
    if case.matters(case.profile.gc_share) and not case.settings.freeze_gc:
        yield Change(
            cause="garbage_collection",
            text="collect garbage rarely, and never the model",
            code="gc.freeze()  # after building the model\ngc.set_threshold(100_000)",
            settings={"freeze_gc": True},
        )
