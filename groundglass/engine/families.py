"""What differs between model families: how an image becomes placeholder tokens and embeddings."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor


@dataclass(frozen=True)
class Prepared:
    """An image as the vision tower takes it, and the size at which the model sees it."""

    inputs: dict[str, Tensor]
    placeholder: str
    size: tuple[int, int]
    tiles: int = 1


class Family(ABC):
    def __init__(self, model: Any, processor: Any, tiling: bool) -> None:
        self.model = model
        self.processor = processor
        self.tiling = tiling

    @abstractmethod
    def prepare(self, image: Image.Image) -> Prepared: ...

    @abstractmethod
    def preprocessing(self) -> dict[str, Any]:
        """Everything that decides which pixels the model sees. A probe is bound to it."""

    def embed(self, inputs: dict[str, Tensor]) -> Tensor:
        """One embedding for each image token."""
        on_device = {name: value.to(self.model.device) for name, value in inputs.items()}
        on_device["pixel_values"] = on_device["pixel_values"].to(self.model.dtype)
        return torch.cat(list(self.model.get_image_features(**on_device).pooler_output))

    def _processor_settings(self, *names: str) -> dict[str, Any]:
        settings = self.processor.image_processor.to_dict()
        return {name: settings[name] for name in (*names, "resample", "image_mean", "image_std")}


class Idefics3(Family):
    def __init__(self, model: Any, processor: Any, tiling: bool) -> None:
        super().__init__(model, processor, tiling)
        # The patch embeddings come out transposed, and every layer norm would pay to undo that.
        model.model.vision_model.embeddings.register_forward_hook(lambda _, __, patches: patches.contiguous())

    def prepare(self, image: Image.Image) -> Prepared:
        # Untiled, the processor's first resize would only enlarge the image to shrink it again.
        inputs = self.processor.image_processor(
            [[image]],
            do_image_splitting=self.tiling,
            do_resize=self.tiling,
            do_pad=False,
            return_row_col_info=True,
            input_data_format="channels_first",
            return_tensors="pt",
        )
        pixels = inputs["pixel_values"]
        _, tiles, _, height, width = pixels.shape
        rows, columns = (max(1, inputs[name][0][0]) for name in ("rows", "cols"))
        placeholder = self.processor.replace_image_token(inputs, 0)
        return Prepared({"pixel_values": pixels}, placeholder, (width * columns, height * rows), tiles)

    def preprocessing(self) -> dict[str, Any]:
        return {"tiling": self.tiling} | self._processor_settings("size", "max_image_size")


FAMILIES: dict[str, type[Family]] = {"idefics3": Idefics3}
