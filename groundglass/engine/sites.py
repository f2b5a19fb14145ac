"""Names for the activations that the engine can capture."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property


class Component(StrEnum):
    RESIDUAL = "residual"
    MLP = "mlp"
    ATTENTION = "attention"
    HEADS = "heads"


class Pooling(StrEnum):
    LAST_PROMPT = "last_prompt"
    LAST_IMAGE = "last_image"
    LAST_ANSWER = "last_answer"
    IMAGE_MEAN = "image_mean"
    # The mirage paper's three; it calls the first text-nonspecial-mean.
    ANSWER_MEAN = "answer_mean"
    VISION_TAIL = "vision_tail"
    VISION_TEXT_MEAN = "vision_text_mean"


@dataclass(frozen=True)
class Site:
    """One vector per request, named like `residual.20.last_prompt` or, for one head, `heads.20.answer_mean.3`."""

    component: Component
    layer: int
    pooling: Pooling
    head: int | None = None

    def __post_init__(self) -> None:
        if self.head is not None and self.component is not Component.HEADS:
            raise ValueError(f"Only the heads component has single heads, not {self.component}.")

    def __str__(self) -> str:
        return self._name

    @cached_property
    def _name(self) -> str:
        name = f"{self.component}.{self.layer}.{self.pooling}"
        return name if self.head is None else f"{name}.{self.head}"

    @classmethod
    def parse(cls, name: str) -> Site:
        component, layer, pooling, *head = name.split(".")
        return cls(Component(component), int(layer), Pooling(pooling), *map(int, head))
