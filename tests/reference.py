"""Plain transformers, which the engine must agree with."""

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor


class Reference:
    def __init__(self, name, **image_options):
        self.processor = AutoProcessor.from_pretrained(name, backend="pil")
        self.model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32).eval()
        self.image_options = image_options

    def inputs(self, image, text):
        content = [{"type": "image"}] * (image is not None) + [{"type": "text", "text": text}]
        prompt = self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        images = {} if image is None else {"images": [image], **self.image_options}
        return self.processor(text=prompt, return_tensors="pt", **images)

    def generate(self, image, text, max_tokens):
        inputs = self.inputs(image, text)
        output = self.model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)
        return output[0, inputs["input_ids"].shape[1] :].tolist()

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
