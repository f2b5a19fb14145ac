"""Tiny models with random weights, saved to a folder as real checkpoints are."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoModelForImageTextToText,
    Idefics3Config,
    Idefics3ImageProcessorPil,
    Idefics3Processor,
    PreTrainedTokenizerFast,
)

from groundglass.prompts import LETTER_SUFFIX, SHORT_SUFFIX

TEMPLATE = (
    "<start>{% for message in messages %}User:{% for part in message['content'] %}"
    "{% if part['type'] == 'image' %}IMAGE{% else %} {{ part['text'] }}{% endif %}"
    "{% endfor %}<end_of_utterance>\n{% endfor %}Assistant:"
)
TEXT_CONFIG = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
}
VISION_CONFIG = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
    "initializer_range": 0.2,
}


def make_tokenizer(*controls):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    backend.train_from_iterator([SHORT_SUFFIX, LETTER_SUFFIX, "User: Is there a dog? Assistant: yes no"], trainer)
    backend.add_special_tokens(["<start>", "<end_of_utterance>", "<pad>", *controls])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<start>", eos_token="<end_of_utterance>", pad_token="<pad>"
    )


def text_config(tokenizer, **extra):
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    return TEXT_CONFIG | ids | {"vocab_size": len(tokenizer)} | extra


def idefics3():
    tiles = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    tokenizer = make_tokenizer("<image>", "<fake_token_around_image>", "<global-img>", *tiles)
    images = Idefics3ImageProcessorPil(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    processor = Idefics3Processor(images, tokenizer, 4, chat_template=TEMPLATE.replace("IMAGE", "<image>"))
    config = Idefics3Config(
        text_config=text_config(tokenizer, model_type="llama"),
        vision_config=VISION_CONFIG,
        image_token_id=processor.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
        scale_factor=2,
    )
    return config, processor


def save_model(folder, family=idefics3, seed=0, says_yes_or_no=False):
    config, processor = family()
    torch.manual_seed(seed)
    model = AutoModelForImageTextToText.from_config(config)
    model.generation_config.eos_token_id = processor.tokenizer.eos_token_id
    if says_yes_or_no:
        _restrict_to_yes_or_no(model, processor.tokenizer)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def _restrict_to_yes_or_no(model, tokenizer):
    """One word that depends on image and question, then the stop token: enough for both classes of each label."""
    [yes], [no] = tokenizer.encode(" yes"), tokenizer.encode(" no")
    head, embeddings = model.get_output_embeddings().weight, model.get_input_embeddings().weight
    direction = head[yes].clone()
    direction[0] = 0
    head.zero_()
    head[yes], head[no] = 2 * direction, -2 * direction
    head[[yes, no], 0], head[tokenizer.eos_token_id, 0] = -8, 8
    embeddings[:, 0] = 0
    embeddings[tokenizer.encode(":"), 0] = -5
    embeddings[[yes, no], 0] = 1000
    for layer in model.get_decoder().layers:
        layer.self_attn.o_proj.weight[0] = layer.mlp.down_proj.weight[0] = 0
