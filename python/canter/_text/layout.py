"""What a language model's .canter file holds. canter._convert writes it, and Decoder reads it.

The constants DESCRIPTION and TOKENIZER are UTF-8 JSON. The cache has `slots` parts, one for each sequence that is under
way. A step takes a row of i64s for each sequence, and gives a row of logits for each:

    slot, position of the first token, which token to give logits for, token...

The function COPY takes three i64s: two slots and a position. It copies COPIED_PLACES places from there on, from the
first slot to the second. If the first is NO_SLOT, it writes zeros.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

VERSION = 1
DESCRIPTION, TOKENIZER, COPY = "canter.description", "canter.tokenizer", "copy"
HEADER = 3  # The numbers in a row before its tokens.
COPIED_PLACES = 64
NO_SLOT = -1
# The tokenizer drops this noncharacter, but only after it has looked for control tokens. So it can break one up.
TOKEN_BREAKER = "\ufdd0"


class StepShape(NamedTuple):
    sequences: int
    tokens: int  # Of each.
    visible: int  # The places of the cache that attention reads. No sequence may end past them.

    @property
    def name(self) -> str:
        return f"step_{self.sequences}x{self.tokens}_{self.visible}"


@dataclass
class Description:
    name: str
    context: int
    longest_context: int | None  # That the model itself allows.
    vocabulary: int
    slots: int
    is_recurrent: bool  # Then a sequence cannot go back, and a step takes no padding.
    steps: list[StepShape]
    generation: dict[str, Any]  # As in generation_config.json.
    chat_template: str | None
    special_tokens: dict[str, str]  # By the names that templates use, such as bos_token.
    control_tokens: list[str]
    python_tokenizer: dict[str, Any] | None  # If it has no tokenizer.json: how transformers is to load it.
    version: int = VERSION
