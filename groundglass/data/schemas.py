"""Brings the rows of public benchmarks, from the hub or from their official files, to the common fields."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from string import ascii_uppercase
from typing import NamedTuple

from groundglass.data.fields import Fields, as_list, as_text, first, options_of
from groundglass.data.tables import Table, read_table
from groundglass.errors import InputError
from groundglass.files import Location

_MARKER = re.compile(r"<image (\d+)>")
_COCO = re.compile(r"COCO_[a-z]+201[45]_(\d{12}\.jpg)")
_COCO_SPLITS = ("val2014", "train2014", "test2015")


class AnyOf(NamedTuple):
    """The names under which one image may lie in the image folder."""

    names: list[str]


def adapt(fields: Fields) -> Fields:
    """Each schema is known by fields that only it has. Any other row stays as it is."""
    given = fields.keys()
    if {"data_id", "choice_a"} <= given:
        return _seed_bench(fields)
    if {"topic_difficulty", "image_1"} <= given:
        return _mmmu_pro(fields)
    if {"subject", "options", "image"} <= given and "question" not in given:
        return _by_letter(fields | {"question": "Answer the question in the image."}, fields.get("answer"))
    if "medical_task" in given:
        return _medxpertqa(fields)
    if "qid_linked_id" in given or "qid_linked" in given:
        return _vqa_rad(fields)
    if "image" not in given and (name := as_text(fields.get("imageid"))):
        return fields | {"image": AnyOf([name, f"{name}.jpg", f"images/{name}.jpg"])}
    if (
        "image" not in given
        and "question_id" in given
        and (number := as_text(fields.get("image_id")) or "").isdecimal()
    ):
        return fields | {"image": _coco(f"{int(number):012}.jpg")}
    if isinstance(image := fields.get("image"), str) and (coco := _COCO.fullmatch(image)):
        return fields | {"image": AnyOf([image, *_coco(coco[1]).names])}
    return fields


def with_annotations(file: Location, table: Table) -> Table:
    """VQAv2 keeps its answers in a second file, which is used if it lies beside the questions."""
    official = re.sub(r"OpenEnded_(.*)_questions", r"\1_annotations", file.name)
    sibling = file.with_name(official.replace("_questions.json", "_annotations.json"))
    if sibling.name == file.name or not sibling.exists():
        return table
    answers = {row.get("question_id"): row.get("multiple_choice_answer") for row in _usable(read_table(sibling))}
    return (
        (place, {"answer": answers.get(row.get("question_id"))} | row if isinstance(row, dict) else row)
        for place, row in table
    )


def without_options(fields: Fields) -> Fields:
    """A-OKVQA as open questions."""
    return {name: value for name, value in fields.items() if name not in ("choices", "correct_choice_idx")}


def _usable(table: Table) -> Iterator[Fields]:
    return (row for _, row in table if isinstance(row, dict))


def _coco(name: str) -> AnyOf:
    """COCO's releases name one photograph differently."""
    old = [f"{folder}COCO_{split}_{name}" for split in _COCO_SPLITS for folder in ("", f"{split}/")]
    return AnyOf([name, *old, *(f"{split}2017/{name}" for split in ("val", "train", "test"))])


def _by_letter(fields: Fields, letter: object) -> Fields:
    """As text, because an option may itself be a letter."""
    return fields | {"answer": dict(zip(ascii_uppercase, options_of(fields), strict=False)).get(as_text(letter) or "")}


def _seed_bench(fields: Fields) -> Fields:
    if "video" in str(fields.get("data_type")).lower():
        raise InputError("It is about a video.")
    return _by_letter({"image": fields["data_id"]} | fields, fields.get("answer"))


def _mmmu_pro(fields: Fields) -> Fields:
    """The images come before the text, in their numbers' order, so that "image 2" is the second."""
    options = [_MARKER.sub(r"image \1", option) for option in options_of(fields)]
    question = _MARKER.sub(r"image \1", str(fields.get("question") or ""))
    return _by_letter(fields | {"question": question, "options": options}, fields.get("answer"))


def _medxpertqa(fields: Fields) -> Fields:
    names = [image["image_path"] if isinstance(image, dict) else image for image in as_list(fields.get("images"))]
    question = str(fields.get("question") or "").partition("Answer Choices:")[0]
    changes = {"question": question, "images": [AnyOf([name, f"images/{name}"]) for name in names], "label": None}
    return _by_letter(fields | changes, next(iter(as_list(fields.get("label"))), None))


def _vqa_rad(fields: Fields) -> Fields:
    # The workbook has each image's URL where the JSON has its name.
    name = PurePosixPath(str(first(fields, ("image_name", "imageid")) or "")).name
    known = {key: value for key, value in fields.items() if value != "NULL"}
    return known | {
        "image": AnyOf([name, f"VQA_RAD Image Folder/{name}"]),
        "paraphrases": first(known, ("question_rephrase", "q_rephase")),
        "linked_id": first(known, ("qid_linked_id", "qid_linked")),
    }
