"""Tiny models with random weights, saved to a folder as real checkpoints are."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForImageTextToText, PreTrainedTokenizerFast

from groundglass.engine.loading import without_video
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


def make_tokenizer(*controls, **named):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    backend.train_from_iterator([SHORT_SUFFIX, LETTER_SUFFIX, "User: Is there a dog? Assistant: yes no"], trainer)
    backend.add_special_tokens(["<start>", "<end_of_utterance>", "<pad>", *controls, *named.values()])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<start>",
        eos_token="<end_of_utterance>",
        pad_token="<pad>",
        extra_special_tokens=named,
    )


def text_config(tokenizer, **extra):
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    return TEXT_CONFIG | ids | {"vocab_size": len(tokenizer)} | extra


def idefics3():
    tiles = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    tokenizer = make_tokenizer("<image>", "<fake_token_around_image>", "<global-img>", *tiles)
    images = transformers.Idefics3ImageProcessorPil(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    processor = transformers.Idefics3Processor(images, tokenizer, 4, chat_template=TEMPLATE.replace("IMAGE", "<image>"))
    config = transformers.Idefics3Config(
        text_config=text_config(tokenizer, model_type="llama"),
        vision_config=VISION_CONFIG,
        image_token_id=processor.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
        scale_factor=2,
    )
    return config, processor


def llava():
    tokenizer = make_tokenizer(image_token="<image>")
    images = transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    template = TEMPLATE.replace("IMAGE", " <image>\n")
    processor = transformers.LlavaProcessor(images, tokenizer, 8, "default", template, num_additional_image_tokens=1)
    config = transformers.LlavaConfig(
        text_config=text_config(tokenizer, model_type="llama"),
        vision_config=VISION_CONFIG | {"model_type": "clip_vision_model"},
        image_token_id=tokenizer.image_token_id,
    )
    return config, processor


def _patch_grid(prefix, images, vision, text, boundary="vision", placeholder="<open><image><close>"):
    named = {"image_token": "<image>", "video_token": "<video>"}
    named |= {f"{boundary}_start_token": "<open>", f"{boundary}_end_token": "<close>"}
    if boundary == "image":
        named |= {"video_start_token": "<play>", "video_end_token": "<stop>"}
    tokenizer = make_tokenizer(**named)
    images = getattr(transformers, f"{images}ImageProcessorPil")(
        size={"shortest_edge": 32**2, "longest_edge": 96**2}, patch_size=8
    )
    processor = without_video(getattr(transformers, f"{prefix}Processor"))(
        images, tokenizer, chat_template=TEMPLATE.replace("IMAGE", placeholder)
    )
    config = getattr(transformers, f"{prefix}Config")(
        text_config=text_config(tokenizer, **text),
        vision_config={"patch_size": 8, "initializer_range": 0.2} | vision,
        **{f"{name}_id": tokenizer.convert_tokens_to_ids(token) for name, token in named.items()},
    )
    return config, processor


_MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}}
_TOWER = {"depth": 3, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16, "out_hidden_size": 32}


def qwen2_vl():
    return _patch_grid("Qwen2VL", "Qwen2VL", {"depth": 2, "embed_dim": 16, "hidden_size": 32, "num_heads": 2}, _MROPE)


def qwen2_5_vl():
    return _patch_grid("Qwen2_5_VL", "Qwen2VL", _TOWER | {"fullatt_block_indexes": [1], "window_size": 32}, _MROPE)


def qwen3_vl():
    vision = _TOWER | {"deepstack_visual_indexes": [0, 1], "num_position_embeddings": 16}
    return _patch_grid("Qwen3VL", "Qwen2VL", vision, _MROPE | {"head_dim": 8})


def glm4v():
    return _patch_grid("Glm4v", "Glm4v", _TOWER | {"image_size": 32}, _MROPE, "image")


def glm46v():
    return _patch_grid("Glm46V", "Glm46V", _TOWER | {"image_size": 32}, _MROPE, "image")


def ovis2_5():
    vision = VISION_CONFIG | {"vocab_size": 20, "window_size": 32, "max_position_embeddings": 16}
    return _patch_grid("Ovis2_5", "Ovis2_5", vision, {"model_type": "qwen3", "head_dim": 16}, "image", "<image>")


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
