"""Load a Hugging Face encoder without running any code of its author's."""

import re
from typing import Any

import torch

from cluster.errors import UserError

LONGEST_TOKEN = 100
"""In characters. A pasted book need not be tokenized beyond this many for each token read."""


def pass_tokens(device: torch.device) -> int:
    """Tokens in a batch that needs no gradient: a CPU's cache, or enough to fill a GPU."""
    return 65536 if device.type == "cuda" else 2048


def inert_config(written: dict[str, Any]) -> Any:
    """A transformers config. A stranger's could name a kernel to fetch from the Hub and run."""
    from transformers import AutoConfig

    active = "^_|implementation|kernel_conf|quantization|auto_map"
    return AutoConfig.for_model(**{k: v for k, v in written.items() if not re.search(active, k)})


def load_encoder(name: str, *, masked: bool = False) -> tuple[Any, Any]:
    """The model, in fp32, and its tokenizer. With `masked`, under a head that guesses words."""
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled, enable_progress_bars
    from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM, AutoTokenizer, logging

    show_downloads = not are_progress_bars_disabled()
    logging.disable_progress_bar()  # for "Loading weights"; it turns off the Hub's too
    if show_downloads:
        enable_progress_bars()
    try:
        config = inert_config(AutoConfig.from_pretrained(name, trust_remote_code=False).to_dict())
        model = (AutoModelForMaskedLM if masked else AutoModel).from_pretrained(
            name, config=config, dtype=torch.float32, trust_remote_code=False
        )
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot load the encoder {name!r}: {error}") from error
    if model.config.is_encoder_decoder:
        raise UserError(f"{name!r} is not an encoder of the BERT or RoBERTa kind")
    return model, tokenizer
