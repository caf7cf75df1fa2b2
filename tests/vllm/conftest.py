import functools
from importlib.util import find_spec

import pytest
import torch

from tests import tiny_models
from tests.projects import blank_project, project  # noqa: F401

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CONTEXT = 1024

needs_vllm = pytest.mark.skipif(find_spec("vllm") is None, reason="needs vLLM, which is an extra")


def with_wide_heads(build):
    """vLLM's attention kernels take no head narrower than 32."""
    config, processor = build()
    text = config.text_config
    text.num_attention_heads, text.num_key_value_heads, text.head_dim = 2, 1, 32
    text.max_position_embeddings = CONTEXT
    if "qwen" in config.model_type:
        text.rope_parameters |= {"mrope_section": [6, 5, 5]}
        for part in (processor.image_processor, processor.video_processor):  # vLLM warms up on the largest input
            part.size.longest_edge = 512 * 512
    if config.model_type == "qwen3_vl":  # as in the real checkpoints; only vLLM reads it
        text.rope_parameters |= {"mrope_interleaved": True}
    return config, processor


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    @functools.cache
    def folder(family="qwen2_5_vl"):
        with pytest.MonkeyPatch.context() as patch:
            build = functools.partial(with_wide_heads, tiny_models.BUILDERS[family])
            patch.setitem(tiny_models.BUILDERS, family, build)
            return tiny_models.save_tiny_model(family, tmp_path_factory.mktemp("models") / family)

    return folder
