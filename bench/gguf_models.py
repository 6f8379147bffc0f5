"""Writes a Llama or a Qwen2 of transformers as llama.cpp's converter would, for tests and benchmarks."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from transformers.convert_slow_tokenizer import bytes_to_unicode

# gguf cannot quantise to these, so they get random blocks. Here is where their f16 factors are, and a size for each.
K_FACTORS = {"Q4_K": {0: 2e-4, 2: 15e-4}, "Q5_K": {0: 1e-4, 2: 15e-4}, "Q6_K": {208: 3e-5}}


def _quantised(matrix: np.ndarray, kind: Any) -> np.ndarray:
    if kind.name not in K_FACTORS:
        return gguf.quantize(matrix, kind)
    blocks = torch.randint(256, (matrix.size // 256, gguf.GGML_QUANT_SIZES[kind][1]), dtype=torch.uint8).numpy()
    for place, factor in K_FACTORS[kind.name].items():
        blocks[:, place : place + 2] = np.array([factor], np.float16).view(np.uint8)
    return blocks.reshape(len(matrix), -1)


def _add_description(writer: Any, config: Any) -> None:
    """Its tokens are the bytes, and then some that no text has."""
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(
        [*list(bytes_to_unicode().values())[:-1], "~~", *(f"[{k}]" for k in range(256, config.vocab_size))]
    )
    writer.add_token_merges(["~ ~"])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)


def write_gguf(model: Any, path: Path, types: Sequence[str]) -> None:
    """The matrices take the types in turn. Afterwards the model has the values that the file means."""
    config, kinds = model.config, itertools.cycle(types)
    writer = gguf.GGUFWriter(path, config.model_type)
    _add_description(writer, config)
    if config.rope_parameters["rope_type"] == "llama3":
        frequencies = model.model.rotary_emb.inv_freq
        plain = config.rope_parameters["rope_theta"] ** -(torch.arange(len(frequencies)) / len(frequencies))
        writer.add_tensor("rope_freqs.weight", (plain / frequencies).numpy())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers)
    depth = config.hidden_size // config.num_attention_heads
    for name, weight in model.named_parameters():
        kind, rows = gguf.GGMLQuantizationType["F32" if weight.ndim == 1 else next(kinds)], np.arange(len(weight))
        if config.model_type == "llama" and ("q_proj" in name or "k_proj" in name):
            rows = rows.reshape(-1, 2, depth // 2).swapaxes(1, 2).flatten()  # llama.cpp rotates neighbours.
        stored = _quantised(weight.numpy()[rows], kind)
        weight[rows] = torch.tensor(gguf.dequantize(stored, kind))
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
