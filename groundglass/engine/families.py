"""What differs between model families: how an image becomes tokens, embeddings and positions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from PIL import Image
from torch import Tensor, nn

if TYPE_CHECKING:
    from groundglass.engine.vision.compiled import CompiledTower

# Processors that keep the aspect ratio refuse a thinner image, or enlarge it without bound.
_MAX_ASPECT_RATIO = 32
_MIN_SIDE = 32
UNTILED_IMAGE_TOKENS = 1024


@dataclass(frozen=True)
class Prepared:
    """An image as the vision tower takes it, and the size at which the model sees it."""

    inputs: dict[str, Tensor]
    placeholder: str
    size: tuple[int, int]


@dataclass(frozen=True)
class Encoded:
    """The vision tower's output, with a row for each image token."""

    embeddings: Tensor
    grid: Tensor | None = None
    # Qwen3-VL adds these to the residual stream after its first layers.
    deepstack: list[Tensor] = field(default_factory=list)

    @classmethod
    def join(cls, images: list[Encoded]) -> Encoded:
        grids = [image.grid for image in images if image.grid is not None]
        deepstack = list(map(torch.cat, zip(*(image.deepstack for image in images), strict=True)))
        return cls(torch.cat([image.embeddings for image in images]), torch.cat(grids) if grids else None, deepstack)


class Tower(nn.Module):
    """The path from one square tile to its image tokens, for a compiler to export."""

    def __init__(self, vision_model: Any, connector: nn.Module) -> None:
        super().__init__()
        self.vision_model, self.connector = vision_model, connector
        config = vision_model.config
        self.description: str = config.to_json_string()
        self.tile_shape: tuple[int, ...] = (config.num_channels, config.image_size, config.image_size)
        self.patches: int = (config.image_size // config.patch_size) ** 2

    def forward(self, tile: Tensor) -> Tensor:
        # The parts one by one, because the whole would carry an attention mask that hides nothing.
        vision, side = self.vision_model, math.isqrt(self.patches)
        patches = vision.embeddings(tile, torch.ones(1, side, side, dtype=torch.bool))
        tokens: Tensor = self.connector(vision.post_layernorm(vision.encoder(patches).last_hidden_state))
        return tokens


class Family(ABC):
    # The image processor's settings that decide which pixels the model sees.
    pixel_settings: ClassVar[tuple[str, ...]]
    # How many tokens after the last image token still belong to the image.
    closing_tokens: ClassVar[int] = 0

    def __init__(self, model: Any, processor: Any, tiling: bool) -> None:
        self.model = model
        self.processor = processor
        self.tiling = tiling
        self.image_token: int = model.config.image_token_id
        self._dtype: torch.dtype = model.get_input_embeddings().weight.dtype

    @abstractmethod
    def prepare(self, image: Image.Image) -> Prepared: ...

    def preprocessing(self) -> dict[str, Any]:
        """A probe is bound to this."""
        settings = self.processor.image_processor.to_dict()
        names = (*self.pixel_settings, "resample", "image_mean", "image_std")
        return {"tiling": self.tiling} | {name: settings[name] for name in names}

    def encode(self, inputs: dict[str, Tensor]) -> Encoded:
        on_device = {name: value.to(self.model.device) for name, value in inputs.items()}
        on_device["pixel_values"] = on_device["pixel_values"].to(self._dtype)
        output = self.model.get_image_features(**on_device)
        deepstack = [torch.cat(features) for features in output.get("deepstack_features", ())]
        return Encoded(torch.cat(list(output.pooler_output)), inputs.get("image_grid_thw"), deepstack)

    def merge(self, tokens: Tensor, embeddings: Tensor, image: Encoded) -> None:
        """Write the image into the embeddings of the tokens that stand for it."""
        embeddings[tokens == self.image_token] = image.embeddings.to(embeddings)

    def text_positions(self, start: int, stop: int) -> Tensor:
        return torch.arange(start, stop)[None]

    def image_positions(self, tokens: list[int], image: Encoded) -> Tensor:
        """Of a prompt up to the end of its image."""
        return self.text_positions(0, len(tokens))

    def decoder_options(self, image_rows: Tensor, images: list[Encoded]) -> dict[str, Any]:
        """What else the decoder needs in a step that holds these images."""
        return {}

    def interrupt(self) -> None:  # noqa: B027
        """From another thread: make a running `encode` raise, if the vision tower allows that."""


class Idefics3(Family):
    pixel_settings = ("size", "max_image_size")
    _compiled: CompiledTower | None = None

    def __init__(self, model: Any, processor: Any, tiling: bool) -> None:
        super().__init__(model, processor, tiling)
        # The patch embeddings come out transposed, and every layer norm would pay to undo that.
        model.model.vision_model.embeddings.register_forward_hook(lambda _, __, patches: patches.contiguous())

    def compile_tower(self, compiler: Callable[[Tower], CompiledTower]) -> None:
        """Hand the vision tower over, and drop its weights."""
        parts = self.model.model
        self._compiled = compiler(Tower(parts.vision_model, parts.connector))
        del parts.vision_model, parts.connector

    def encode(self, inputs: dict[str, Tensor]) -> Encoded:
        return Encoded(self._compiled(inputs["pixel_values"][0])) if self._compiled else super().encode(inputs)

    def interrupt(self) -> None:
        if self._compiled:
            self._compiled.interrupt()

    def prepare(self, image: Image.Image) -> Prepared:
        processor = self.processor.image_processor
        if not self.tiling:
            # The processor's own resize, less its copies of a large image and its detour through 2,048 pixels.
            image = image.resize((processor.max_image_size["longest_edge"],) * 2, processor.resample)
        inputs = processor(
            [[image]],
            do_image_splitting=self.tiling,
            do_resize=self.tiling,
            do_pad=False,
            return_row_col_info=True,
            input_data_format="channels_first",
            return_tensors="pt",
        )
        height, width = inputs["pixel_values"].shape[-2:]
        rows, columns = (max(1, int(inputs[name][0][0])) for name in ("rows", "cols"))
        placeholder = self.processor.replace_image_token(inputs, 0)
        return Prepared({"pixel_values": inputs["pixel_values"]}, placeholder, (width * columns, height * rows))


class Llava(Family):
    pixel_settings = ("size", "crop_size")

    def prepare(self, image: Image.Image) -> Prepared:
        inputs = self.processor.image_processor([_not_too_thin(image)], return_tensors="pt")
        height, width = inputs["pixel_values"].shape[-2:]
        return Prepared(dict(inputs), self.processor.replace_image_token(inputs, 0), (width, height))


class _PatchGrid(Family):
    """Families that take an image at about its own size, as a grid of patches."""

    pixel_settings = ("size", "patch_size", "merge_size")

    def prepare(self, image: Image.Image) -> Prepared:
        processor = self.processor.image_processor
        size = dict(processor.size)
        if not self.tiling:
            pixels_per_token = (processor.patch_size * processor.merge_size) ** 2
            size["longest_edge"] = min(size["longest_edge"], UNTILED_IMAGE_TOKENS * pixels_per_token)
        inputs = processor([_not_too_thin(image)], size=size, return_tensors="pt")
        _, height, width = (inputs["image_grid_thw"][0] * processor.patch_size).tolist()
        return Prepared(dict(inputs), self.processor.replace_image_token(inputs, 0), (width, height))


class Ovis(_PatchGrid):
    closing_tokens = 1

    def merge(self, tokens: Tensor, embeddings: Tensor, image: Encoded) -> None:
        super().merge(tokens, embeddings, image)
        config = self.model.config
        indicators = self.model.model.multi_modal_projector.get_visual_indicator_features(embeddings.device)
        embeddings[tokens == config.image_start_token_id] = indicators[0].to(embeddings)
        embeddings[tokens == config.image_end_token_id] = indicators[1].to(embeddings)


class MultimodalRope(_PatchGrid):
    """Qwen-VL and GLM-V: a position has three axes, and an image advances them by less than its length."""

    def text_positions(self, start: int, stop: int) -> Tensor:
        return torch.arange(start, stop).expand(3, 1, -1)

    def image_positions(self, tokens: list[int], image: Encoded) -> Tensor:
        ids = torch.tensor([tokens])
        is_image = (ids == self.image_token).int()
        positions: Tensor = self.model.model.get_rope_index(ids, is_image, image_grid_thw=image.grid)[0]
        return positions


class Qwen3(MultimodalRope):
    def decoder_options(self, image_rows: Tensor, images: list[Encoded]) -> dict[str, Any]:
        return {"visual_pos_masks": image_rows[None], "deepstack_visual_embeds": Encoded.join(images).deepstack}


def _not_too_thin(image: Image.Image) -> Image.Image:
    longest = _MAX_ASPECT_RATIO * max(_MIN_SIDE, min(image.size))
    width, height = (min(max(side, _MIN_SIDE), longest) for side in image.size)
    return image.resize((width, height))


FAMILIES: dict[str, type[Family]] = {
    "idefics3": Idefics3,
    "llava": Llava,
    "qwen2_vl": MultimodalRope,
    "qwen2_5_vl": MultimodalRope,
    "qwen3_vl": Qwen3,
    "ovis2_5": Ovis,
    "glm4v": MultimodalRope,
    "glm46v": MultimodalRope,
}
