"""Ollama's compatible API ignores the fields that turn its sampling defaults off. Only a model's Modelfile can."""

import re

FINGERPRINT = "fp_ollama"
NEUTRAL = {"top_k": 0, "min_p": 0, "repeat_penalty": 1}
ADVICE = (
    "`ollama create` a model whose Modelfile has "
    + ", ".join(f"`PARAMETER {name} {value}`" for name, value in NEUTRAL.items())
    + ", or add omit=top_k to --model_args to take its samples as they are"
)


def narrowing(parameters: str) -> list[str]:
    """Of the lines that `/api/show` gives, the settings that are not known to be off. Only min_p is off by default."""
    given = {"min_p": 0.0} | {
        name: float(value) for name, value in re.findall(r"(?m)^(\w+) +(-?\d+\.?\d*(?:e-?\d+)?)$", parameters)
    }
    return [name for name, value in NEUTRAL.items() if name not in given or max(given[name], 0) != value]
