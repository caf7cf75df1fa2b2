"""Saves a random-weight checkpoint of a real class, to measure speed and memory without its weights.

python -m benchmarks.random_model qwen2_5_vl 7b FOLDER
"""

import argparse
from pathlib import Path
from typing import Any

import torch

from tests.tiny_models import BUILDERS, save_random_model

SMALL_TEXT = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 8, "head_dim": 64}
SIZES: dict[tuple[str, str], dict[str, Any]] = {
    ("qwen2_5_vl", "small"): {
        "text_config": {
            **SMALL_TEXT,
            "layer_types": ["full_attention"] * 8,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [8, 12, 12]},
        },
        "vision_config": {"out_hidden_size": 256},
    },
    ("qwen2_5_vl", "deep"): {
        "text_config": {
            **{"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1},
            **{"num_hidden_layers": 28, "layer_types": ["full_attention"] * 28, "head_dim": 8},
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [2, 1, 1]},
        },
        "vision_config": {"out_hidden_size": 16},
    },
    ("gemma3", "small"): {
        "text_config": {
            **SMALL_TEXT,
            "layer_types": (["sliding_attention"] * 3 + ["full_attention"]) * 2,
            "sliding_window": 1024,
        },
    },
    ("qwen2_5_vl", "7b"): {
        "dtype": "bfloat16",
        "text_config": {
            "hidden_size": 3584,
            "intermediate_size": 18944,
            "num_hidden_layers": 28,
            "layer_types": ["full_attention"] * 28,
            "num_attention_heads": 28,
            "num_key_value_heads": 4,
            "head_dim": 128,
            "vocab_size": 152064,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]},
        },
        "vision_config": {
            "depth": 32,
            "hidden_size": 1280,
            "intermediate_size": 3420,
            "num_heads": 16,
            "out_hidden_size": 3584,
            "fullatt_block_indexes": [7, 15, 23, 31],
        },
    },
}


def sized(family: str, size: str) -> tuple[Any, Any]:
    """The configuration and processor."""
    tiny, processor = BUILDERS[family]()
    fields = tiny.to_dict()
    for name, value in SIZES[family, size].items():
        fields[name] = fields[name] | value if isinstance(value, dict) else value
    return type(tiny).from_dict(fields), processor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=sorted({family for family, _ in SIZES}))
    parser.add_argument("size", choices=sorted({size for _, size in SIZES}))
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        save_random_model(*sized(args.family, args.size), args.folder)


if __name__ == "__main__":
    main()
