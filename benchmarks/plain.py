"""Plain `generate`: the baseline for answers and for labelling."""

from typing import Any

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from groundglass.prompts import DEFAULT_MAX_TOKENS, Question


class Plain:
    """SmolVLM or Idefics3, shown one tile."""

    def __init__(self, name: str, precision: str, device: str = "cpu") -> None:
        self._model: Any = AutoModelForImageTextToText.from_pretrained(name, dtype=precision, device_map=device)
        self._processor = AutoProcessor.from_pretrained(name, backend="pil")

    @torch.inference_mode()
    def answer(self, image: Image.Image, questions: list[Question]) -> list[str]:
        """One `generate` for each question, after one pass of the vision tower."""
        prompts = [self._inputs(image, question) for question in questions]
        encoded = {"image": self._model.get_image_features(prompts[0]["pixel_values"])}
        replies = []
        for ids in (prompt["input_ids"] for prompt in prompts):
            tokens = self._model.generate(ids, mm_encoder_outputs=encoded, max_new_tokens=DEFAULT_MAX_TOKENS["short"])
            replies.append(self._processor.decode(tokens[0, ids.shape[1] :], skip_special_tokens=True))
        return replies

    def _inputs(self, image: Image.Image, question: Question) -> Any:
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question.prompt}]}
        text = self._processor.apply_chat_template([turn], add_generation_prompt=True)
        inputs = self._processor(
            text=text, images=[image], return_tensors="pt", do_image_splitting=False, do_resize=False
        )
        return inputs.to(self._model.device, self._model.dtype)
