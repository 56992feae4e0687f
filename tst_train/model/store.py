"""Make a model from a pretrained encoder, save it, and load it with nothing else present."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from cluster.errors import UserError
from cluster.places import Place, place
from rl_select.pretrained import load_encoder
from tst_train.corpora.labels import label_key
from tst_train.model.encoder import Config, PackedEncoder, first_position
from tst_train.model.network import Network
from tst_train.model.settings import ModelSettings
from tst_train.model.windows import Windower

FORMAT, _FIRST_FORMAT = "rltst-model/2", "rltst-model/1"
_FIRST_SETTINGS = {"joint_labels": False, "pooling": "separator", "several_parents": False}
"""What every model of the first format is, though it does not say so."""
_WEIGHTS, _TOKENIZER, _DESCRIPTION = "model.safetensors", "tokenizer.json", "parser.json"
FILES = _DESCRIPTION, _TOKENIZER, _WEIGHTS


def locate(name: str | Path | Place) -> Place:
    """A model's folder. `owner/name` is fetched from the Hub, unless `owner` is a folder here."""
    if (
        not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name))
        or Path(name).parent.exists()
    ):
        return place(name)
    from huggingface_hub import hf_hub_download

    try:
        folder = Path(hf_hub_download(name, _DESCRIPTION)).parent
        for file in FILES[1:]:
            hf_hub_download(name, file, revision=folder.name)  # the commit of the first
    except Exception as error:  # its errors share no base
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{name} is no folder here, and no rltst model on the Hub: {cause}"
        ) from error
    return place(folder)


@dataclass
class Model:
    """A network and all that it needs round it."""

    network: Network
    windower: Windower
    config: Config
    settings: ModelSettings
    toy: bool = False  # trained on the sample

    @classmethod
    def build(
        cls,
        config: Config,
        settings: ModelSettings,
        tokenizer: Tokenizer,
        labels: list[str],
        special_ids: tuple[int, int],
    ) -> "Model":
        """A model whose weights are yet to be loaded. `special_ids` are `[CLS]` and `[SEP]`."""
        context = config["max_position_embeddings"] - first_position(config)
        limits = settings.unit_tokens, min(settings.window_tokens, context), settings.window_units
        windower = Windower(tokenizer, *special_ids, labels, *limits)
        return cls(Network(config, settings, len(labels)), windower, config, settings)

    @classmethod
    def from_encoder(
        cls, encoder: str, settings: ModelSettings, labels: list[str], seed: int
    ) -> "Model":
        """A Hugging Face encoder, by name or folder, under a new head."""
        torch.manual_seed(seed)
        stock, tokenizer = load_encoder(encoder)
        if not settings.pretrained:
            stock = type(stock)(stock.config)
        special_ids = tokenizer.cls_token_id, tokenizer.sep_token_id
        if None in special_ids:
            raise UserError(f"{encoder!r} is not an encoder of the BERT or RoBERTa kind")
        config = json.loads(stock.config.to_json_string(use_diff=False))
        config.pop("_name_or_path", None)
        model = cls.build(config, settings, tokenizer.backend_tokenizer, labels, special_ids)
        ours = model.network.encoder
        if isinstance(ours, PackedEncoder):
            ours.load_state_dict(ours.convert(stock.state_dict(), len(ours.layers)))
        else:
            ours.stock = stock
        return model

    @classmethod
    def load(cls, where: str | Path | Place, device: torch.device | str = "cpu") -> "Model":
        """Read what `save` wrote. No code in the folder is run."""
        folder = place(where)
        for name in FILES:
            if not (folder / name).exists():
                hint = f"; try {folder / 'model'}" if (folder / "model").is_folder() else ""
                raise UserError(f"{folder} is not a saved model: it has no {name}{hint}")
        try:
            saved = json.loads((folder / _DESCRIPTION).read_bytes())
            tokenizer = Tokenizer.from_buffer((folder / _TOKENIZER).read_bytes())
            with (folder / _WEIGHTS).reading() as path:
                weights = load_file(path)
        except (ValueError, SafetensorError) as error:
            raise UserError(f"{folder} holds a damaged file: {error}") from error
        if saved.get("format") == _FIRST_FORMAT:
            saved |= {"settings": saved["settings"] | _FIRST_SETTINGS, "vocabulary": None}
        elif saved.get("format") != FORMAT:
            raise UserError(f"{folder} has the format {saved.get('format')}, not {FORMAT}")
        settings = ModelSettings(**saved["settings"])
        special_ids = saved["cls_id"], saved["sep_id"]
        with torch.random.fork_rng(devices=[]):
            model = cls.build(saved["encoder"], settings, tokenizer, saved["labels"], special_ids)
        model.network.load_state_dict(weights)
        model.network.to(device)
        model.toy = saved["toy"]
        if saved["vocabulary"] is not None:
            model.windower.vocabulary = frozenset(saved["vocabulary"])
        return model

    def add_labels(self, labels: list[str]) -> None:
        """Make room for those of `labels` that it lacks. It keeps what it knows of the others.

        A new label starts as their mean, so it never wins, and barely moves a joint link score.
        """
        known, classifier = self.windower.labels, self.network.head.relation
        keys = set(map(label_key, known))
        self.windower.labels = [*known, *(name for name in labels if label_key(name) not in keys)]
        wider = torch.nn.Linear(self.settings.width, len(self.windower.labels))
        with torch.no_grad():
            for new, old in zip(wider.parameters(), classifier.out.parameters(), strict=True):
                new[: len(known)], new[len(known) :] = old, old.mean(0)
        classifier.out = wider

    def save(self, folder: Path) -> None:
        """Write weights, tokenizer and description into `folder`."""
        folder.mkdir(parents=True, exist_ok=True)
        # A copy, because cuDNN keeps the GRU's weights in one block, which safetensors refuses.
        weights = {k: v.to("cpu", copy=True) for k, v in self.network.state_dict().items()}
        save_file(weights, folder / _WEIGHTS)
        self.windower.tokenizer.save(str(folder / _TOKENIZER), pretty=False)
        vocabulary = self.windower.vocabulary
        description = {
            "format": FORMAT,
            "toy": self.toy,
            "labels": self.windower.labels,
            "cls_id": self.windower.cls_id,
            "sep_id": self.windower.sep_id,
            "settings": self.settings.model_dump(),
            "encoder": self.config,
            "vocabulary": None if vocabulary is None else sorted(vocabulary),
        }
        (folder / _DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")
