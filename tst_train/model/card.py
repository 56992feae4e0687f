"""What a saved model says about itself."""

import re
from typing import Any

from cluster.places import Place

TOY_NOTICE = (
    "This model is a toy, trained on the small made-up sample. For a real one, in a few minutes:\n"
    "    rltst run stac encoder=sentence-transformers/all-MiniLM-L6-v2 'auxiliary=[]'"
)


def _code(text: str) -> str:
    return "`" + re.sub(r"[`|\s]+", " ", text) + "`"


def _names(paths: list[str]) -> str:
    """A card gets published, so it gives no more of a path than its end."""
    return ", ".join(_code("/".join(path.split("/")[-2:])) for path in paths) or "none"


def model_card(model: Place, recipe: dict[str, Any], metrics: dict[str, Any]) -> str:
    """The README.md for the saved `model`, in the Hugging Face Hub's form."""
    saved = (model / "parser.json").read_json()
    limits = saved["settings"]
    scores = (
        f"| {split} | {_names(recipe['target'][split])} "
        f"| {found['link_f1']:.1f} | {found['link_rel_f1']:.1f} |"
        for split in ("dev", "test")
        if (found := metrics[split])
    )
    helped = recipe["auxiliary"] if metrics["winner"] != "warm_up" else []
    lines = [
        "---\nlibrary_name: rltst\ntags: [discourse-parsing, dialogue]\n---\n",
        "# A dialogue discourse parser\n",
        *[f"{TOY_NOTICE}\n".replace(":\n", ":\n\n")] * saved["toy"],
        "It links each message of a chat to an earlier one, and names the relation.\n",
        '```python\nfrom tst_train import Parser\n\nparser = Parser.load("FOLDER_OR_HUB_NAME")',
        'print(parser.parse([("ann", "anyone got wheat?"), ("bo", "no, sorry")]))\n```\n',
        f"- Started from: {_names([recipe['init'] or recipe['encoder']])}",
        f"- Trained on: {_names(recipe['target']['train'])}; seed {recipe['seed']}",
        f"- Auxiliary data: {_names(helped)}",
        f"- Relations: {', '.join(map(_code, saved['labels']))}\n",
        "| Split | File | Link F1 | Link&Rel F1 |\n|---|---|---|---|",
        *scores,
        "\nMicro-averaged, in Shi and Huang's convention. The model was chosen on dev.\n",
        "## Limits\n",
        f"It reads the first {limits['unit_tokens']} tokens of a message, and looks for what it "
        f"answers among the {limits['window_units'] - 1} messages before it. Expect lower scores "
        "on chats unlike its training data. The licences of that data and of the encoder may "
        "apply to it: STAC's forbids commercial use.\n",
    ]
    return "\n".join(lines)
