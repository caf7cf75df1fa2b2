"""Small random-weight checkpoints of the three real classes, with their real processors."""

import string

import torch
import transformers as hf
from tokenizers import pre_tokenizers

DONUT_TOKENS = ["<s_docvqa>", "<s_question>", "</s_question>", "<s_answer>", "</s_answer>", "<yes/>", "<no/>"]
DONUT_POSITIONS = 48
WINDOW = 96


def pieces(*special):
    return [(piece, -1.0) for piece in (*special, "▁", *string.printable.strip())]


def donut(tokens=DONUT_TOKENS):
    tokenizer = hf.XLMRobertaTokenizer(vocab=pieces("<s>", "<pad>", "</s>", "<unk>", "<mask>"))
    tokenizer.add_tokens(tokens)
    encoder = hf.DonutSwinConfig(image_size=[64, 48], embed_dim=16, depths=[1, 1], num_heads=[2, 2], window_size=2)
    decoder = hf.MBartConfig(
        vocab_size=len(tokenizer),
        d_model=32,
        decoder_layers=3,
        decoder_attention_heads=4,
        decoder_ffn_dim=48,
        max_position_embeddings=DONUT_POSITIONS,
        forced_eos_token_id=None,
        tie_word_embeddings=False,
    )
    config = hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder)
    images = hf.DonutImageProcessor(size={"height": 64, "width": 48})
    return hf.VisionEncoderDecoderModel(config), hf.DonutProcessor(images, tokenizer)


def udop(architecture=hf.UdopForConditionalGeneration):
    tokenizer = hf.UdopTokenizer(vocab=pieces("<pad>", "</s>", "<unk>"))
    config = hf.UdopConfig(
        vocab_size=len(tokenizer),
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=3,
        num_heads=4,
        image_size=64,
        decoder_start_token_id=0,
    )
    images = hf.LayoutLMv3ImageProcessor(size={"height": 64, "width": 64})
    return architecture(config), hf.UdopProcessor(images, tokenizer)


def layoutlmv3(architecture=hf.LayoutLMv3ForQuestionAnswering):
    names = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = hf.LayoutLMv3Tokenizer(vocab={name: index for index, name in enumerate(names)}, merges=[])
    config = hf.LayoutLMv3Config(
        vocab_size=len(tokenizer),
        hidden_size=48,
        coordinate_size=8,
        shape_size=8,
        num_hidden_layers=3,
        num_attention_heads=4,
        intermediate_size=48,
        max_position_embeddings=WINDOW + 2,
        input_size=64,
    )
    images = hf.LayoutLMv3ImageProcessor(size={"height": 64, "width": 64})
    return architecture(config), hf.LayoutLMv3Processor(images, tokenizer)


BUILDERS = {build.__name__: build for build in (donut, udop, layoutlmv3)}


def save(kind, folder, *options):
    """Matrices are drawn afresh and large, so that every input matters and attention is far from uniform."""
    model, processor = BUILDERS[kind](*options)
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim > 1:
                weight.normal_(std=weight[0].numel() ** -0.5)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
