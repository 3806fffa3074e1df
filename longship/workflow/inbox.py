"""The folder through which letters reach a run. docs/recipes.md has their format."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from longship.errors import PlanError
from longship.records.files import replacing
from longship.workflow.graph.composed import ComposedNode
from longship.workflow.graph.strategies import Block, last_resort
from longship.workflow.kernel.messages import Letter

FORMAT = 1
FOLDER, LETTER, ANSWER = "events", ".json", ".answer"
MOST_BYTES = 16 * 2**20
TOO_LARGE = "an event's ingredients may take 16 MiB as JSON. Write a file, and send its path."


class Inbox:
    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / FOLDER

    def waiting(self) -> list[str]:
        """The letters' names, the oldest first. A name with a leading dot is a draft."""
        return sorted(path.stem for path in self._folder.glob(f"[!.]*{LETTER}"))

    def read(self, name: str) -> dict[str, Any]:
        path = self._folder / f"{name}{LETTER}"
        try:
            if not path.is_file() or path.stat().st_size > MOST_BYTES:
                raise PlanError(TOO_LARGE if path.is_file() else f"{path} is no file")
            return dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise PlanError(f"{path} cannot be read: {error}") from None

    def answer(self, name: str, word: str) -> None:
        """The word is an Answer, or else why the letter is refused."""
        with suppress(OSError):  # the letter then stays, and is answered at the next look
            with replacing(self._folder / f"{name}{ANSWER}") as draft:
                draft.write_text(word, "utf-8", "backslashreplace")
            (self._folder / f"{name}{LETTER}").unlink()


def letter_of(document: dict[str, Any]) -> Letter:
    match {"values": {}, "texts": {}, **Letter._field_defaults, **document}:
        case {"format": int(version)} if version > FORMAT:
            raise PlanError(f"the event has format {version}. Upgrade the Longship of the run.")
        case {
            "format": int(),
            "verb": "fire" | "retry" | "resolve",
            "subject": str(),
            "values": dict(),
            "texts": dict(texts),
            "correlation_id": str() | None,
            "recipe": str() | None,
            "task": str() | None,
            "sequence": int(),
        } as whole if all(isinstance(text, str) for text in texts.values()):
            return Letter._make(whole[field] for field in Letter._fields)
    raise PlanError("it is not an event as `longship workflow fire` writes them")


def takes_letters(root: ComposedNode) -> bool:
    return any(
        (isinstance(node, ComposedNode) and node._is_sealed)
        or isinstance(last_resort(node.on_failure), Block)
        for node in root._walk()
    )
