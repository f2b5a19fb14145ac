"""Plain transformers, which the engine must agree with."""

import torch
from transformers import PROCESSOR_MAPPING, AutoModelForImageTextToText

from groundglass.engine.loading import without_video


class Reference:
    def __init__(self, name, **image_options):
        self.model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32).eval()
        self.processor = without_video(PROCESSOR_MAPPING[type(self.model.config)]).from_pretrained(name, backend="pil")
        self.image_options = image_options

    def inputs(self, image, text):
        content = [{"type": "image"}] * (image is not None) + [{"type": "text", "text": text}]
        prompt = self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        images = {} if image is None else {"images": [image], **self.image_options}
        return self.processor(text=prompt, return_tensors="pt", **images)

    def chat(self, turns, images, max_tokens):
        """The prompt's tokens and the answer's."""
        messages = [
            {"role": role, "content": [{"type": "text", "text": part} if part else {"type": "image"} for part in parts]}
            for role, parts in turns
        ]
        prompt = self.processor.apply_chat_template(messages, add_generation_prompt=True)
        inputs = self.processor(text=prompt, images=images, return_tensors="pt", **self.image_options)
        output, length = (
            self.model.generate(**inputs, max_new_tokens=max_tokens)[0].tolist(),
            inputs["input_ids"].shape[1],
        )
        return output[:length], output[length:]

    def generate(self, image, text, max_tokens):
        inputs = self.inputs(image, text)
        output = self.model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)
        return output[0, inputs["input_ids"].shape[1] :].tolist()

    def generate_with_states(self, image, text, max_tokens, layer):
        """The answer, and the layer's output at the last prompt token and at each answer token."""
        inputs = self.inputs(image, text)
        # One more, because a token has no state until the next is generated.
        output = self.model.generate(
            **inputs, max_new_tokens=max_tokens + 1, output_hidden_states=True, return_dict_in_generate=True
        )
        tokens = output.sequences[0, inputs["input_ids"].shape[1] :][:max_tokens].tolist()
        return tokens, torch.stack([step[layer + 1][0, -1] for step in output.hidden_states])

    @torch.no_grad()
    def forward(self, image, text, answer):
        """One pass over the whole conversation. Returns its output, the prompt's length and the image's positions."""
        inputs = dict(self.inputs(image, text))
        prompt = inputs["input_ids"]
        inputs["input_ids"] = torch.cat([prompt, torch.tensor([answer])], dim=1)
        del inputs["attention_mask"]
        if "mm_token_type_ids" in inputs:
            inputs["mm_token_type_ids"] = torch.nn.functional.pad(inputs["mm_token_type_ids"], (0, len(answer)))
        output = self.model(**inputs, output_hidden_states=True)
        return output, prompt.shape[1], (prompt[0] == self.model.config.image_token_id).nonzero()[:, 0].tolist()


ONE_TILE = {"do_image_splitting": False, "do_resize": False}
