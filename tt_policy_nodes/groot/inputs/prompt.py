"""The token sequence around the images and the instruction, in each release's form."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.groot.checkpoint.config import GrootConfig

_LONGEST_TOKEN = 128  # characters; with it, a huge text is refused before it is tokenized
_BORDER_TOKENS = 2  # an instruction's ends may tokenize differently next to N1.6's surrounding text


class PromptForm:
    def __init__(
        self,
        config: GrootConfig,
        tokenize: Callable[[str], list[int]],
        image_tokens: Sequence[int],
        formalize: bool,
        budget: int,
        worded: Callable[[str], str] = str,
    ) -> None:
        self._worded = worded
        self._release, self._special, self._tokenize = config.release, config.backbone, tokenize
        self._image_tokens, self._formalize, self.budget = image_tokens, formalize, budget
        self.most_text_tokens = len(self._ids("")) - sum(image_tokens) + budget + _BORDER_TOKENS

    def __call__(self, instruction: str) -> list[int]:
        if not isinstance(instruction, str):
            raise InputError(f"The instruction must be text, not {type(instruction).__name__}.")
        advice = f"and the budget is {self.budget} tokens. Shorten it or raise max_instruction_tokens."
        if len(instruction) > _LONGEST_TOKEN * self.budget:
            raise InputError(f"The instruction has {len(instruction)} characters, {advice}")
        if re.search("[\ud800-\udfff]", instruction):
            raise InputError("The instruction is not valid Unicode. Check the encoding of its source.")
        instruction = self._worded(instruction)
        text = re.sub(r"[^\w\s]", "", instruction.lower()) if self._formalize else instruction
        ids, count = self._ids(text), len(self._tokenize(text))
        if count > self.budget or len(ids) - sum(self._image_tokens) > self.most_text_tokens:
            raise InputError(f"The instruction has {count} tokens, {advice}")
        return ids

    def _ids(self, text: str) -> list[int]:
        special, words = self._special, self._tokenize
        start, end = [special.im_start_token_id], [special.im_end_token_id, *words("\n")]
        images = [
            [special.vision_start_token_id, *[special.image_token_id] * count, special.vision_end_token_id]
            for count in self._image_tokens
        ]
        if self._release.qwen3_vl:
            return [*start, *words("user\n"), *(token for image in images for token in image), *words(text), *end]

        ids = [*start, *words("system\nYou are a helpful assistant."), *end, *start]
        lead = "user\n" + (text if self._release.instruction_first else "")
        for number, image in enumerate(images, 1):
            ids += words(f"{lead}<image {number}>") + image
            lead = ""
        if self._release.instruction_first:
            return ids + end
        return [*ids, *words(text), *end, *start, *words("assistant\n")]
