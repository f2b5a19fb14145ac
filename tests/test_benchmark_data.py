"""The real loaders, on small local datasets with the benchmarks' schemas. Nothing is downloaded."""

import json
from zipfile import ZipFile

import datasets
import pytest
import yaml

from groundglass.data.sources import Row, Source
from groundglass.errors import DataError
from groundglass.images import decode_image
from tests.drawing import encode, shapes

FILES = [encode(shapes(seed)) for seed in (0, 1)]
A, B = ({"bytes": file, "path": None} for file in FILES)
SEEDS = {decode_image(file).digest: seed for seed, file in enumerate(FILES)}
Q, OPTIONS = "What is it?", ("B", "cat", "cow", "A")
SEED = {"question_id": "1", "question": Q, "answer": "A", "data_id": "77_1", "data_type": "image"}
SEED |= {f"choice_{letter}": option for letter, option in zip("abcd", OPTIONS, strict=True)}
AOKVQA = {"question_id": "x", "question": Q, "choices": OPTIONS, "correct_choice_idx": 1}
MEDICAL = {"id": "MM-0", "question": f"{Q}\nAnswer Choices: (A) B (B) cat", "medical_task": "Diagnosis"}
VOTES = [{"answer": answer} for answer in ("cow", "cat", "cat")]


def summary(given, images=None):
    return [
        (
            [SEEDS[decode_image(path).digest] for path in row.images],
            row.question.text,
            row.question.options,
            row.origin.reference(row.question),
        )
        if isinstance(row, Row)
        else row.cause
        for row in Source.parse(given, images).rows()
    ]


def repository(folder, splits, configurations):
    listed = []
    for number, (name, rows) in enumerate(configurations.items()):
        dataset = datasets.Dataset.from_list(rows)
        for column, value in rows[0].items():
            if value in (A, B) or value in ([A], [B, A]):
                dataset = dataset.cast_column(
                    column, datasets.Image() if value in (A, B) else datasets.List(datasets.Image())
                )
        dataset.to_parquet(folder / f"{number}.parquet")
        listed.append(
            {"config_name": name, "data_files": [{"split": split, "path": f"{number}.parquet"} for split in splits]}
        )
    (folder / "README.md").write_text(f"---\n{yaml.safe_dump({'configs': listed})}---\n")
    with ZipFile(folder / "images.zip", "w") as archive:
        for name, file in zip(("a.jpeg", "b.jpeg"), FILES, strict=True):
            archive.writestr(f"images/{name}", file)
    return folder


OPEN, CHOICE = ([0], Q, (), "cat"), ([0], Q, OPTIONS, "cat")
HUB = {
    "pope": (
        ["test"],
        {"default": [{"id": "0", "question": Q, "answer": "cat", "image": A, "category": "random"}]},
        [OPEN],
    ),
    "seed-bench": (
        ["test"],
        {"default": [SEED | {"image": [A]}, SEED | {"image": [A, B], "data_type": "video"}]},
        [([0], Q, OPTIONS, "B"), "It is about a video."],
    ),
    "vqav2": (
        ["validation"],
        {
            "default": [
                {"question_id": 1, "image_id": 9, "question": Q, "image": A, "answers": votes}
                for votes in (VOTES, None)
            ]
        },
        [OPEN, ([0], Q, (), None)],
    ),
    "gqa": (
        ["testdev"],
        {
            "testdev_balanced_instructions": [
                {"id": "5", "imageId": name, "question": Q, "answer": "cat"} for name in ("n2", "n3")
            ],
            "testdev_balanced_images": [{"id": "n1", "image": B}, {"id": "n2", "image": A}],
        },
        [OPEN, "It has 0 images, and a row takes 1 to 8."],
    ),
    "vqa-rad": (["train", "test"], {"default": [{"image": A, "question": Q, "answer": "cat"}]}, [OPEN, OPEN]),
    "mmmu-pro": (
        ["test"],
        {
            "standard (10 options)": [
                {
                    "question": "Is <image 2> it?",
                    "options": "['<image 1>', \"it's not\"]",
                    "answer": "B",
                    "topic_difficulty": "Easy",
                }
                | {"image_1": B, "image_2": A, "image_3": None, "subject": "Art"}
            ]
        },
        [([1, 0], "Is image 2 it?", ("image 1", "it's not"), "it's not")],
    ),
    "mmmu-pro-vision": (
        ["test"],
        {"vision": [{"id": "v", "image": A, "options": repr(list(OPTIONS)), "answer": "B", "subject": "Art"}]},
        [([0], "Answer the question in the image.", OPTIONS, "cat")],
    ),
    "medxpertqa": (
        ["test"],
        {
            "MM": [
                MEDICAL
                | {"options": dict(zip("ABCD", OPTIONS, strict=True)), "label": "B", "images": ["b.jpeg", "a.jpeg"]}
            ]
        },
        [([1, 0], Q, OPTIONS, "cat")],
    ),
    "microvqa": (
        ["train"],
        {
            "default": [
                {"question": Q, "choices": OPTIONS, "correct_index": 0, "images_list": [B, A], "choices_1": ["x"]}
            ]
        },
        [([1, 0], Q, OPTIONS, "B")],
    ),
    "aokvqa": (["validation"], {"default": [AOKVQA | {"image": A, "direct_answers": "['cow']"}]}, [CHOICE]),
    "aokvqa-open": (
        ["validation"],
        {"default": [AOKVQA | {"image": A, "direct_answers": "['cow', 'cat', 'cat']"}]},
        [OPEN],
    ),
}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("cache"))
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


@pytest.mark.parametrize("name", HUB)
def test_benchmark_from_a_repository(tmp_path, name):
    splits, configurations, expected = HUB[name]
    assert summary(f"{name.upper()}={repository(tmp_path, splits, configurations)}") == expected


def test_split_can_be_chosen_and_a_wrong_one_is_named(tmp_path):
    folder = repository(tmp_path, *HUB["vqa-rad"][:2])
    assert summary(f"vqa_rad:test[:1]={folder}") == [OPEN]
    with pytest.raises(DataError, match="split dev"):
        summary(f"vqa-rad:dev={folder}")
    with pytest.raises(DataError, match="neither a file nor one of the benchmarks: pope"):
        summary("poep")


POPE = {"question_id": 1, "image": "COCO_val2014_000000000009.jpg", "text": Q, "label": "cat"}
RAD = {"qid": 0, "qid_linked_id": "l", "image_name": "synpic1.jpg", "question": Q, "question_rephrase": "NULL"}
OFFICIAL = {
    "coco_pope_random.json": ("\n".join([json.dumps(POPE)] * 2), "COCO_val2014_000000000009.jpg", [OPEN, OPEN]),
    "aokvqa_pope_seem_random.json": ([POPE], "000000000009.jpg", [OPEN]),
    "SEED-Bench.json": ({"question_type": {"Scene": 1}, "questions": [SEED]}, "77_1", [([0], Q, OPTIONS, "B")]),
    "v2_OpenEnded_mscoco_val2014_questions.json": (
        {"questions": [{"image_id": 9, "question": Q, "question_id": 9000}]},
        "val2014/COCO_val2014_000000000009.jpg",
        [OPEN],
    ),
    "testdev_balanced_questions.json": (
        {"2": {"imageId": "n1", "question": Q, "answer": "cat"}},
        "images/n1.jpg",
        [OPEN],
    ),
    "VQA_RAD Dataset Public.json": ([RAD | {"answer": 4}], "VQA_RAD Image Folder/synpic1.jpg", [([0], Q, (), "4")]),
    "aokvqa_v1p0_val.json": (
        [AOKVQA | {"image_id": 9, "direct_answers": ["cow"]}],
        "val2017/000000000009.jpg",
        [CHOICE],
    ),
    "medxpertqa_mm_input.jsonl": (
        MEDICAL
        | {
            "options": [{"letter": "-", "content": option} for option in OPTIONS],
            "label": ["B"],
            "images": [{"image_path": "a.jpeg"}],
        },
        "images/a.jpeg",
        [CHOICE],
    ),
}


@pytest.mark.parametrize("name", OFFICIAL)
def test_official_file(tmp_path, name):
    contents, image, expected = OFFICIAL[name]
    (tmp_path / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
    annotations = {"annotations": [{"question_id": 9000, "multiple_choice_answer": "cat"}]}
    (tmp_path / "v2_mscoco_val2014_annotations.json").write_text(json.dumps(annotations))
    (tmp_path / image).parent.mkdir(exist_ok=True)
    (tmp_path / image).write_bytes(FILES[0])
    assert summary(tmp_path / name) == expected
