"""The papers' benchmarks by name, through Hugging Face's `datasets`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

from groundglass.data.image_files import ImageFiles
from groundglass.data.tables import Table, numbered
from groundglass.errors import DataError


class Benchmark(NamedTuple):
    repository: str
    split: str
    # `{split}` stands for the split's name.
    configuration: str | None = None


BENCHMARKS = {
    "pope": Benchmark("lmms-lab/POPE", "test"),
    "seed-bench": Benchmark("lmms-lab/SEED-Bench", "test"),
    "vqav2": Benchmark("lmms-lab/VQAv2", "validation"),
    "gqa": Benchmark("lmms-lab/GQA", "testdev", "{split}_balanced_instructions"),
    "vqa-rad": Benchmark("flaviagiammarino/vqa-rad", "train+test"),
    "mmmu-pro": Benchmark("MMMU/MMMU_Pro", "test", "standard (10 options)"),
    "mmmu-pro-vision": Benchmark("MMMU/MMMU_Pro", "test", "vision"),
    "medxpertqa": Benchmark("TsinghuaC3I/MedXpertQA", "test", "MM"),
    # Its split goes by two names.
    "microvqa": Benchmark("jmhb/microvqa", "all"),
    "aokvqa": Benchmark("HuggingFaceM4/A-OKVQA", "validation"),
    "aokvqa-open": Benchmark("HuggingFaceM4/A-OKVQA", "validation"),
}


def read_benchmark(name: str, benchmark: Benchmark, images: ImageFiles) -> Table:
    configuration = benchmark.configuration and benchmark.configuration.format(split=benchmark.split)
    rows = _rows(benchmark, configuration)
    if name == "gqa":
        of_images = _rows(benchmark, f"{benchmark.split}_balanced_images")
        files = {row["id"]: images.find(row["image"]) for row in of_images}
        rows = (row | {"image": files.get(row["imageId"])} for row in rows)
    if name == "medxpertqa":
        with ZipFile(_file(benchmark.repository, "images.zip")) as archive:
            archive.extractall(images.use_own_folder())
    return numbered(rows)


def _rows(benchmark: Benchmark, configuration: str | None) -> Iterator[dict[str, Any]]:
    try:
        from datasets import load_dataset
    except ImportError:
        raise DataError("Benchmarks by name need the `hub` extra: pip install '.[hub]' in the checkout.") from None
    try:
        dataset = load_dataset(benchmark.repository, configuration, split=benchmark.split)
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot load {benchmark.repository}, split {benchmark.split}: {error}") from None
    # Arrow gives each image's own bytes. The default would decode them by rules that are not ours.
    return (row for batch in dataset.with_format("arrow").iter(batch_size=64) for row in batch.to_pylist())


def _file(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    if Path(repository).is_dir():
        return Path(repository, name)
    return Path(hf_hub_download(repository, name, repo_type="dataset"))
