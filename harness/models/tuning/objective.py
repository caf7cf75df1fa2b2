"""What fine-tuning minimises."""

import torch
from torch import Tensor

from harness.models.tuning.student import Reading


def training_loss(reading: Reading, label: float) -> Tensor:
    """Cross-entropy of the verdict, against a soft label. A reply that is learned too adds its mean per token."""
    verdict = -(reading.options @ reading.options.new_tensor([label, 1 - label]))
    return verdict - reading.reply.mean() if len(reading.reply) else verdict


def validation_loss(reading: Reading, label: float) -> Tensor:
    """Cross-entropy of the confidence itself, which compares the two options alone."""
    return -(torch.log_softmax(reading.options, 0) @ reading.options.new_tensor([label, 1 - label]))
