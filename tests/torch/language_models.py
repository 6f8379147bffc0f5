"""Small language models as checkpoints and as files."""

import json
import sys
from pathlib import Path

import tokenizers
import torch
import transformers as hf
from canter._convert import export
from canter._convert.checkpoint import Checkpoint
from canter._text.conversion import Conversion
from canter._text.decoder import Decoder, Row
from small_models import VOCABULARY

COMMAND = Path(sys.executable).with_name("canter")
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = "{% for message in messages %}<turn> {{ message.content }} {% endfor %}<turn>"
THIS_CPU = {"targets": ["cpu"], "cpus": ["native"]}


def save_tokenizer(folder, template=None):
    """Its tokens are the words w0, w1 and so on, but for one control token."""
    names = {"<turn>" if k == 1 else f"w{k}": k for k in range(VOCABULARY)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(names, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.add_special_tokens(["<turn>"])
    hf.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template).save_pretrained(folder)


def words(tokens):
    return " ".join(f"w{token}" for token in tokens)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def decoder_for(checkpoint, quantization=None, device="cpu", **conversion):
    """Also returns the weights."""
    source = export.Source("model", *Checkpoint(str(checkpoint)).load(quantization))
    path = checkpoint.with_suffix(".canter")
    machines = THIS_CPU if device == "cpu" else {"targets": ["vulkan"], "device": device}
    export.write(source, path, Conversion(**{"context": 64, "parallel": 1} | conversion), machines)
    return Decoder(path, device), source.weights


def logits_by_steps(decoder, tokens, prompt, slot=0):
    rows = [decoder.read(slot, 0, tokens[:prompt])]
    rows += [decoder.step([Row(slot, k, [tokens[k]])])[0] for k in range(prompt, len(tokens))]
    return torch.stack(list(map(torch.from_numpy, rows)))


def dequantized(weight):
    codes = weight.codes
    codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2) if codes.dtype == torch.uint8 else codes
    scale, offset = (torch.broadcast_tensors(*it or [torch.zeros(())]) for it in (weight.scales, weight.offsets))
    rows = (codes.float() - weight.zero) * torch.stack(scale).float().prod(0) + torch.stack(offset).float().prod(0)
    return rows.view(weight.shape[::-1]).T if weight.transposed else rows.view(weight.shape)
