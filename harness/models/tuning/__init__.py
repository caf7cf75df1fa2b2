"""LoRA fine-tuning of the language model, and scoring under the adapters."""
