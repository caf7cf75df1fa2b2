"""Small random-weight checkpoints of the real transformers classes, with their real processors."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

WINDOW = 16
TEXT = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 16384,
}
VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def template(image, video=""):
    return (
        "{{ bos_token }}{% for message in messages %}<turn>{{ message.role }}\n{% for part in message.content %}"
        f"{{% if part.type == 'image' %}}{image}{{% elif part.type == 'video' %}}{video}"
        "{% else %}{{ part.text }}{% endif %}{% endfor %}<end>\n{% endfor %}"
        "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
    )


def byte_tokenizer(*markers, **named):
    vocabulary = {byte: index for index, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    core = Tokenizer(models.BPE(vocabulary, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<pad>", "<start>", "<turn>", "<end>", *markers, *named.values()])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<start>",
        eos_token="<end>",
        pad_token="<pad>",
        extra_special_tokens=named,
    )


def text_config(tokenizer, **extra):
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    return {**TEXT, **ids, "vocab_size": len(tokenizer), **extra}


def smol_parts():
    grid = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    tokenizer = byte_tokenizer("<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", *grid)
    config = {
        "text_config": text_config(tokenizer, model_type="llama"),
        "vision_config": {**VISION, "image_size": 64, "patch_size": 16},
        "scale_factor": 2,
        "image_token_id": tokenizer.convert_tokens_to_ids("<image>"),
        "pad_token_id": tokenizer.pad_token_id,
    }
    return tokenizer, config, {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 64}}


def idefics3():
    tokenizer, config, sizes = smol_parts()
    processor = hf.Idefics3Processor(
        hf.Idefics3ImageProcessor(**sizes), tokenizer, image_seq_len=4, chat_template=template("<image>")
    )
    return hf.Idefics3Config(**config), processor


def smolvlm():
    tokenizer, config, sizes = smol_parts()
    processor = hf.SmolVLMProcessor(
        hf.SmolVLMImageProcessor(**sizes),
        tokenizer,
        hf.SmolVLMVideoProcessor(**sizes),
        image_seq_len=4,
        chat_template=template("<image>", "<video>"),
    )
    return hf.SmolVLMConfig(**config), processor


def qwen_parts():
    names = {
        "image": "image_pad",
        "video": "video_pad",
        "vision_start": "vision_start",
        "vision_end": "vision_end",
    }
    tokenizer = byte_tokenizer(*(f"<|{marker}|>" for marker in names.values()))
    ids = {f"{name}_token_id": tokenizer.convert_tokens_to_ids(f"<|{marker}|>") for name, marker in names.items()}
    chat = template(*(f"<|vision_start|><|{kind}_pad|><|vision_end|>" for kind in ("image", "video")))
    rope = {"rope_type": "default", "rope_theta": 10_000.0, "mrope_section": [2, 3, 3]}
    return tokenizer, chat, {**ids, "text_config": text_config(tokenizer, head_dim=16, rope_parameters=rope)}


def qwen2_5_vl():
    tokenizer, chat, config = qwen_parts()
    vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
    size = {"shortest_edge": 56 * 56, "longest_edge": 16384 * 28 * 28}
    processor = hf.Qwen2_5_VLProcessor(
        hf.Qwen2VLImageProcessor(size=size),
        tokenizer,
        hf.Qwen2VLVideoProcessor(size=size),
        chat_template=chat,
    )
    return hf.Qwen2_5_VLConfig(**config, vision_config={**vision, "fullatt_block_indexes": [1]}), processor


def qwen2_vl():
    tokenizer, chat, config = qwen_parts()
    processor = hf.Qwen2VLProcessor(
        hf.Qwen2VLImageProcessor(), tokenizer, hf.Qwen2VLVideoProcessor(), chat_template=chat
    )
    vision = {"depth": 1, "embed_dim": 32, "hidden_size": 64, "num_heads": 2}
    return hf.Qwen2VLConfig(**config, vision_config=vision), processor


def qwen3_vl():
    tokenizer, chat, config = qwen_parts()
    vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
    size = {"shortest_edge": 64 * 64, "longest_edge": 16384 * 32 * 32}
    processor = hf.Qwen3VLProcessor(
        hf.Qwen2VLImageProcessor(patch_size=16, size=size),
        tokenizer,
        hf.Qwen3VLVideoProcessor(size=size),
        chat_template=chat,
    )
    vision |= {"deepstack_visual_indexes": [0, 1], "num_position_embeddings": 64}
    return hf.Qwen3VLConfig(**config, vision_config=vision), processor


def qwen3_vl_moe():
    dense, processor = qwen3_vl()
    config = qwen_parts()[2]
    config["text_config"] |= {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 32}
    vision = {name: value for name, value in dense.vision_config.to_dict().items() if name != "model_type"}
    return hf.Qwen3VLMoeConfig(**config, vision_config=vision), processor


def gemma3():
    tokenizer = byte_tokenizer(boi_token="<start_of_image>", eoi_token="<end_of_image>", image_token="<soft_image>")
    layers = ["sliding_attention", "full_attention", "sliding_attention"]
    config = hf.Gemma3Config(
        text_config=text_config(
            tokenizer, head_dim=16, sliding_window=WINDOW, layer_types=layers, query_pre_attn_scalar=24
        ),
        vision_config={**VISION, "image_size": 96, "patch_size": 16},
        mm_tokens_per_image=9,
        **{f"{name}_token_index": getattr(tokenizer, f"{name}_token_id") for name in ("boi", "eoi", "image")},
    )
    images = hf.Gemma3ImageProcessor(size={"height": 96, "width": 96})
    return config, hf.Gemma3Processor(images, tokenizer, template("<start_of_image>"), image_seq_length=9)


def qwen3_5(name="Qwen3_5Config", **extra):
    dense, processor = qwen3_vl()
    config = qwen_parts()[2]
    config["text_config"]["rope_parameters"] |= {"mrope_section": [2, 1, 1], "partial_rotary_factor": 0.5}
    config["text_config"] |= {
        "num_hidden_layers": 4,
        "layer_types": ["linear_attention", "full_attention"] * 2,
        **{"linear_key_head_dim": 8, "linear_value_head_dim": 12, "linear_num_key_heads": 2},
        "linear_num_value_heads": 4,
        **extra,
    }
    names = ("depth", "hidden_size", "intermediate_size", "num_heads", "out_hidden_size", "num_position_embeddings")
    vision = {name: getattr(dense.vision_config, name) for name in names}
    return getattr(hf, name)(**config, vision_config=vision), processor


def qwen3_5_moe():
    sizes = {"moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
    return qwen3_5("Qwen3_5MoeConfig", num_experts=4, num_experts_per_tok=4, **sizes)


def gemma4(**text):
    """With shared key-value layers, wider heads in the full layers, per-layer inputs and a soft cap."""
    names = ("boi", "eoi", "image", "boa", "eoa", "audio")
    tokenizer = byte_tokenizer("<|video|>", **{f"{name}_token": f"<{name}>" for name in names})
    text = {
        "num_hidden_layers": 5,
        "layer_types": [f"{kind}_attention" for kind in ("sliding", "full", "full", "sliding", "full")],
        **{"head_dim": 16, "global_head_dim": 32, "sliding_window": WINDOW, "num_kv_shared_layers": 2},
        **{"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": len(tokenizer)},
        **{"final_logit_softcapping": 3.0, "use_bidirectional_attention": "vision"},
    } | text
    config = hf.Gemma4Config(
        text_config=text_config(tokenizer, **text),
        vision_config={**VISION, "num_key_value_heads": 2, "head_dim": 16, "patch_size": 4},
        video_token_id=tokenizer.convert_tokens_to_ids("<|video|>"),
        **{f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in names if name != "eoa"},
    )
    images = hf.Gemma4ImageProcessor(patch_size=4, max_soft_tokens=70)
    parts = hf.Gemma4AudioFeatureExtractor(), images, tokenizer, hf.Gemma4VideoProcessor()
    return config, hf.Gemma4Processor(*parts, chat_template=template("<image>"))


def internvl():
    markers = {"start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": "<context>"}
    tokenizer = byte_tokenizer(**markers, video_token="<video>")
    config = hf.InternVLConfig(
        text_config=text_config(tokenizer, model_type="qwen2"),
        vision_config={**VISION, "image_size": 64, "patch_size": 16},
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=4,
    )
    images = hf.GotOcr2ImageProcessor(size={"height": 64, "width": 64}, max_patches=4)
    parts = images, tokenizer, hf.InternVLVideoProcessor()
    return config, hf.InternVLProcessor(*parts, image_seq_length=4, chat_template=template("<context>\n"))


def mistral3():
    """Its queries grow with their position, here from the 16th on."""
    tokenizer = byte_tokenizer("[IMG]", "[IMG_BREAK]", "[IMG_END]")
    rope = {"rope_type": "default", "rope_theta": 1e4, "llama_4_scaling_beta": 0.1}
    rope["original_max_position_embeddings"] = 16
    config = hf.Mistral3Config(
        text_config=text_config(tokenizer, model_type="ministral3", head_dim=16, rope_parameters=rope),
        vision_config={**VISION, "model_type": "pixtral", "head_dim": 16, "image_size": 128, "patch_size": 16},
        image_token_index=tokenizer.convert_tokens_to_ids("[IMG]"),
    )
    images = hf.PixtralImageProcessor(size={"longest_edge": 128}, patch_size=16)
    return config, hf.PixtralProcessor(images, tokenizer, 16, spatial_merge_size=2, chat_template=template("[IMG]"))


def llava_onevision():
    tokenizer, grids = byte_tokenizer("<image>", "<video>"), [[64, 64], [64, 128], [128, 64], [128, 128]]
    config = hf.LlavaOnevisionConfig(
        text_config=text_config(tokenizer, model_type="qwen2"),
        vision_config={**VISION, "model_type": "siglip_vision_model", "image_size": 64, "patch_size": 32},
        image_grid_pinpoints=grids,
        **{f"{name}_token_index": tokenizer.convert_tokens_to_ids(f"<{name}>") for name in ("image", "video")},
    )
    images = hf.LlavaOnevisionImageProcessor(size={"height": 64, "width": 64}, image_grid_pinpoints=grids)
    parts = images, tokenizer, hf.LlavaOnevisionVideoProcessor()
    return config, hf.LlavaOnevisionProcessor(*parts, 4, "full", chat_template=template("<image>"))


def llava():
    tokenizer = byte_tokenizer("<image>")
    config = hf.LlavaConfig(
        text_config=text_config(tokenizer, model_type="llama"),
        vision_config={**VISION, "model_type": "clip_vision_model", "image_size": 64, "patch_size": 16},
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        vision_feature_layer=-1,
    )
    processor = hf.LlavaProcessor(
        hf.CLIPImageProcessor(size={"shortest_edge": 64}, crop_size={"height": 64, "width": 64}),
        tokenizer,
        patch_size=16,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template("<image>"),
    )
    return config, processor


QWENS = (qwen2_5_vl, qwen3_vl, qwen3_vl_moe, qwen3_5, qwen3_5_moe)
FAST = [build.__name__ for build in (idefics3, smolvlm, *QWENS, gemma3, gemma4, internvl, mistral3, llava_onevision)]
BUILDERS = {name: globals()[name] for name in (*FAST, "llava", "qwen2_vl")}


def save_tiny_model(family, folder, seed=0):
    return save_random_model(*BUILDERS[family](), folder, seed)


def save_random_model(config, processor, folder, seed=0):
    """Matrices are drawn afresh and large: as initialised, Gemma is blind and attention is near uniform."""
    torch.manual_seed(seed)
    model = hf.AutoModelForImageTextToText.from_config(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(std=weight[0].numel() ** -0.5)
            elif name.endswith("A_log"):  # else a recurrent state would forget the image within a few tokens
                weight.uniform_(-5, -1)
        # A full pass would take a placeholder in a reply for an image, so these are made unlikely.
        model.get_output_embeddings().weight[260:] *= 0.01
    # Sampling defaults of the kind that real checkpoints ship, none of which may be inherited.
    model.generation_config.update(do_sample=True, top_k=1, temperature=0.1, repetition_penalty=5.0)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def make_terse(folder):
    """It then writes one letter and ends its turn. A random model never ends, and a gate accepts no cut-off reply."""
    model, tokenizer = hf.AutoModelForImageTextToText.from_pretrained(folder), hf.AutoTokenizer.from_pretrained(folder)
    inputs, outputs = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    assert inputs is not outputs
    letters = torch.zeros(len(inputs), dtype=torch.bool)
    letters[tokenizer.encode("abcdefghijklmnopqrstuvwxyz", add_special_tokens=False)] = True
    with torch.no_grad():
        inputs[:, 0] = torch.where(letters, 50, -5)
        outputs[~letters], outputs[:, 0] = 0, 0
        outputs[tokenizer.eos_token_id, 0] = 10
    model.save_pretrained(folder)
    return folder
