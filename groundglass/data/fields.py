"""What a row's fields mean, under the names and in the shapes that people give them."""

import ast
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from string import ascii_lowercase
from typing import Any

from groundglass.errors import InputError

Fields = dict[str, Any]

QUESTION = ("question", "text", "prompt")
IMAGE = ("image", "images", "images_list", "image_path", "image_name", "image_file", "file_name", "filename", "path")
ID = ("id", "question_id", "qid", "qid_unique", "index")
_OPTION_COLUMNS = [
    [f"{prefix}{mark}" for mark in marks]
    for prefix, marks in (
        *((prefix, ascii_lowercase) for prefix in ("", "option_", "choice_")),
        *((prefix, range(1, 27)) for prefix in ("option_", "choice_", "option", "choice")),
    )
]


@lru_cache(1024)
def field_name(header: object) -> str:
    return re.sub(r"[\s-]+", "_", str(header).strip().lower())


def named(row: Mapping[str, Any]) -> Fields:
    return {field_name(name): value for name, value in row.items()}


def first(fields: Fields, names: Iterable[str]) -> Any:
    return next((value for name in names if not is_blank(value := fields.get(name))), None)


def is_blank(value: object) -> bool:
    """`None` and `NA` as text are answers that people give, so they are not blank."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == [] or (isinstance(value, float) and math.isnan(value))


def as_text(value: object) -> str | None:
    if is_blank(value) or isinstance(value, list | dict | bytes):
        return None
    if isinstance(value, bool):
        return "yes" if value else "no"
    # A spreadsheet stores 2 as 2.0.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def as_list(value: Any) -> list[Any]:
    """A list, or a cell that holds one: in JSON, as Python prints it, or with `|` or line breaks between the items."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else [] if is_blank(value) else [value]
    if value.lstrip().startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                if isinstance(parsed := parse(value.strip()), list):
                    return parsed
    return [item.strip() for item in re.split(r"[|\r\n]+", value) if item.strip()]


def options_of(fields: Fields) -> list[str]:
    given = first(fields, ("options", "choices"))
    if isinstance(given, dict):
        given = [given[letter] for letter in sorted(given) if given[letter] is not None]
    if given is None:
        columns = next((names for names in _OPTION_COLUMNS if names[0] in fields and names[1] in fields), [])
        given = [fields[name] for name in takewhile(fields.__contains__, columns)]
        while given and is_blank(given[-1]):
            given.pop()
    return [as_text(item.get("content") if isinstance(item, dict) else item) or "" for item in as_list(given)]


def answer_of(fields: Fields, options: list[str]) -> str | None:
    if (index := as_text(first(fields, ("correct_index", "correct_choice_idx")))) and options:
        if not index.isdecimal() or int(index) >= len(options):
            raise InputError(f"The correct option is number {index} from 0, but there are {len(options)}.")
        return options[int(index)]
    given = first(fields, ("multiple_choice_answer", "answer", "label", "answers", "direct_answers"))
    if given is None or given is not first(fields, ("answers", "direct_answers")):
        return as_text(given)
    votes = Counter(as_text(each.get("answer") if isinstance(each, dict) else each) for each in as_list(given))
    return max(votes, key=votes.__getitem__, default=None)
