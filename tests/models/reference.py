"""The evidence as one plain eager forward pass gives it, sharing no code with the engine."""

import copy
from dataclasses import dataclass, replace

import av
import numpy as np
import torch
from transformers.video_utils import VideoMetadata

from harness.core.evidence import (
    FirstTokenAttention,
    FollowUp,
    HiddenStates,
    ImageSimilarity,
    PreviousTokenAttention,
    PromptAttention,
    PromptState,
    Reprompt,
    Samples,
    TokenStates,
    TopLogprobs,
    VisualAttention,
)
from harness.core.example import Decoding, Prompt
from harness.core.media import Media
from harness.core.needs import GREEDY
from harness.models import ImageRequests, Request
from tests.clips import write_clip
from tests.pictures import sign

VERDICT = FollowUp("Is that right? Say True or False.", ("True", "False", "5"))
CAUTION = Reprompt("Say so if unsure.")
SAMPLES = Samples(2)
INTERNALS = (
    HiddenStates(),
    PromptAttention(16),
    PromptAttention(10_000),
    VisualAttention(),
    FirstTokenAttention(),
    ImageSimilarity(),
    PromptState(),
    PreviousTokenAttention(),
    TokenStates((1.0,)),
    TokenStates((0.0, 1.0)),
    TopLogprobs(3),
)
EVERYTHING = (GREEDY, SAMPLES, CAUTION, VERDICT, *INTERNALS)


def requests_for(media, questions, needs=EVERYTHING, max_new_tokens=8, seed=0):
    decoding = Decoding(max_new_tokens=max_new_tokens)
    return ImageRequests(media, [Request(Prompt(media, text, decoding), needs, seed=seed) for text in questions])


def clip(folder, texts, size=(128, 64)):
    """A video that shows one text each second, and its frames as they decode."""
    path = write_clip(folder / f"{len(texts)}.mp4", [sign(text, size) for text in texts])
    media = replace(Media.of(path.name, path), video=True, until=len(texts) - 1)
    with av.open(str(path)) as container:
        return media, [frame.to_image() for frame in container.decode(video=0)]


def collect(backend, image_requests):
    """Each prompt's values."""
    outcomes = [outcome for batch in backend.collect(image_requests) for outcome in batch]
    assert [outcome.error for outcome in outcomes] == [None] * sum(len(each.requests) for each in image_requests)
    return {outcome.request.prompt: outcome.values for outcome in outcomes}


def remember_images(model):
    """The reference reads each image many times. Its plain vision encoder then runs once, which saves minutes."""
    encoder, known = model.model.vision_model, {}
    forward = encoder.forward

    def remembering(pixel_values, **arguments):
        if (key := pixel_values.numpy().tobytes()) not in known:
            known[key] = forward(pixel_values, **arguments)
        return copy.copy(known[key])

    encoder.forward = remembering
    return model


@dataclass
class Eager:
    model: object
    processor: object

    def inputs(self, image, *turns):
        messages = [
            {"role": ("user", "assistant")[index % 2], "content": [{"type": "text", "text": text}]}
            for index, text in enumerate(turns)
        ]
        parts, options = self.media(image)
        messages[0]["content"][:0] = parts
        return dict(
            self.processor.apply_chat_template(
                messages,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                processor_kwargs=options,
            )
        )

    def media(self, image):
        """A list is a clip with a frame at each whole second."""
        kind = self.model.config.model_type
        if not isinstance(image, list):
            return [{"type": "image", "image": image}], {}
        if kind != "smolvlm" and "qwen" not in kind:
            options = {"do_image_splitting": False} if kind == "idefics3" else {}
            return [{"type": "image", "image": frame} for frame in image], options
        seconds = [0, 0] if len(image) == 1 and "qwen" in kind else list(range(len(image)))
        metadata = VideoMetadata(len(seconds), fps=1, frames_indices=seconds, duration=seconds[-1])
        video = np.stack([image[second] for second in seconds])
        return [{"type": "video", "video": video}], {"do_sample_frames": False, "video_metadata": [metadata]}

    def extended(self, inputs, tokens):
        inputs = dict(inputs)
        for name, value in inputs.items():
            if name in ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids"):
                tail = list(tokens) if name == "input_ids" else [int(name == "attention_mask")] * len(tokens)
                inputs[name] = torch.cat([value, torch.tensor([tail], dtype=value.dtype)], dim=1)
        return inputs

    @torch.no_grad()
    def forward(self, inputs, tokens):
        """Log-probabilities from the prompt's last token on, block outputs and attention."""
        inputs = {name: value.to(self.model.device) for name, value in self.extended(inputs, tokens).items()}
        states = []
        hooks = [
            block.register_forward_hook(lambda _, __, output: states.append(output[0].float().cpu().numpy()))
            for block in self.model.get_decoder().layers
        ]
        output = self.model(**inputs, output_attentions=True, use_cache=False)
        for hook in hooks:
            hook.remove()
        logprobs = output.logits[0, -len(tokens) - 1 :].double().log_softmax(-1).cpu().numpy()
        maps = iter(output.attentions)
        types = getattr(self.model.config.get_text_config(), "layer_types", None) or [None] * len(states)
        attention = [0 * output.attentions[0] if kind == "linear_attention" else next(maps) for kind in types]
        return logprobs, np.stack(states), torch.cat(attention).float().cpu().numpy()

    def internals(self, inputs, states, attention):
        ids = inputs["input_ids"][0].numpy()
        config, length = self.model.config, len(ids)
        visual = np.flatnonzero(np.isin(ids, [config.image_token_id, getattr(config, "video_token_id", -1)]))
        answer, rows = states[:, length:].mean(1), attention[:, :, length:, :length].mean(2)
        dots = np.einsum("lnd,ld->ln", states[:, visual], answer)
        norms = np.linalg.norm(states[:, visual], axis=-1) * np.linalg.norm(answer, axis=-1)[:, None]
        by_position, run = rows.transpose(2, 0, 1), np.arange(length) * 16 // length
        return {
            HiddenStates(): answer,
            PromptAttention(10_000): by_position,
            PromptAttention(16): np.stack([by_position[run == index].sum(0) for index in range(16)]),
            VisualAttention(): rows[..., visual].mean(-1),
            FirstTokenAttention(): attention[:, :, length - 1][..., visual].sum(-1),
            ImageSimilarity(): (dots / norms).max(-1),
            PromptState(): states[-1:, length - 1],
            TokenStates((1.0,)): states[-1:, length:].swapaxes(0, 1),
            TokenStates((0.0, 1.0)): states[[0, -1], length:].swapaxes(0, 1),
            PreviousTokenAttention(): np.stack([attention[..., at, at - 1] for at in range(length, states.shape[1])]),
        }

    def follow_up(self, inputs, need):
        def logprob(text):
            tokens = self.processor.tokenizer.encode(text, add_special_tokens=False)
            return self.forward(inputs, tokens)[0][np.arange(len(tokens)), tokens].sum()

        return [np.logaddexp(logprob(option), logprob(f" {option}")) for option in need.options]

    def check_reply(self, inputs, reply, tolerance, greedy=True):
        logprobs, states, attention = self.forward(inputs, list(reply.tokens))
        logprobs = logprobs[:-1]
        chosen = logprobs[np.arange(len(logprobs)), reply.tokens]
        assert_close(reply.logprobs, chosen, tolerance, "log-probabilities")
        assert_close(reply.entropies, -(np.exp(logprobs) * logprobs).sum(-1), tolerance, "entropies")
        if greedy and self.model.dtype == torch.float32:
            assert list(reply.tokens) == logprobs.argmax(-1).tolist(), "tokens"
        elif greedy:  # half precision may break a near tie the other way
            assert_close(chosen, logprobs.max(-1), tolerance, "tokens")
        return states, attention

    def check(self, image, question, values, tolerance):
        """Every value that the engine gave for this question."""
        inputs, reply = self.inputs(image, question), values[GREEDY]
        expected = self.internals(inputs, *self.check_reply(inputs, reply, tolerance))
        if TopLogprobs(3) in values:
            expected[TopLogprobs(3)] = -np.sort(-self.forward(inputs, list(reply.tokens))[0][:-1])[:, :3]
        if VERDICT in values:
            expected[VERDICT] = self.follow_up(self.inputs(image, question, reply.text, VERDICT.prompt), VERDICT)
        for need in expected.keys() & values.keys():
            assert_close(values[need], expected[need], tolerance, need.kind)
        placeholders = {getattr(self.model.config, f"{kind}_token_id", None) for kind in ("image", "video", "audio")}
        for sample in (each for each in values.get(SAMPLES, ()) if placeholders.isdisjoint(each.tokens)):
            self.check_reply(inputs, sample, tolerance, greedy=False)
        if CAUTION in values:
            self.check_reply(self.inputs(image, f"{CAUTION.instruction}\n{question}"), values[CAUTION], tolerance)


def assert_close(actual, expected, tolerance, what):
    """`tolerance` is absolute, or relative to the largest value where that is above 1."""
    scale = max(1.0, np.abs(expected).max())
    assert np.shape(actual) == np.shape(expected), what
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=what)


def assert_same_values(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for need, value in expected.items():
        if isinstance(value, np.ndarray):
            assert_close(actual[need], value, tolerance, need.kind)
            continue
        pairs = zip(actual[need], value, strict=True) if isinstance(value, tuple) else [(actual[need], value)]
        for one, other in pairs:
            assert one.tokens == other.tokens
            assert_close(one.logprobs, other.logprobs, tolerance, need.kind)
