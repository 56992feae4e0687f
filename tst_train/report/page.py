"""Write report.html from a run folder's own files."""

from typing import Any

import msgspec

from cluster.errors import UserError
from cluster.places import Place
from tst_train.corpora.dialogue import Dialogue
from tst_train.metrics import merit
from tst_train.report.charts import HEIGHT, WIDTH, chart
from tst_train.views.pages import template

FORMAT = "rltst-report/1"


def write_report(run: Place) -> Place:
    """One self-contained page, with no script."""
    for name in ("metrics.json", "report.json"):
        if not (run / name).exists():
            raise UserError(f"{run} is not a finished run: it has no {name}")
    try:
        metrics, facts = ((run / name).read_json() for name in ("metrics.json", "report.json"))
    except ValueError as error:
        raise UserError(f"{run} holds a damaged file ({error}); run its recipe again") from error
    if facts["format"] != FORMAT:
        raise UserError(f"{run}/report.json has the format {facts['format']}, not {FORMAT}")
    html = template("report/report.html.jinja").render(
        name=run.absolute().name,
        metrics=metrics,
        facts=facts,
        alphas=_alpha_curve(metrics),
        settings=(run / "config.yaml").read_bytes().decode(),
        chart=chart,
        size=(WIDTH, HEIGHT),
        dialogue=lambda fields: msgspec.convert(fields, Dialogue),
    )
    (run / "report.html").write_text(html)
    return run / "report.html"


def _alpha_curve(metrics: dict[str, Any]) -> list[tuple[float, float]]:
    """The best dev score at each α."""
    tried = [(trial["config"].get("alpha"), trial["dev"]) for trial in metrics["trials"]]
    tried += [(stage["alpha"], stage["dev"]) for stage in metrics["stages"].values()]
    return list(dict(sorted((alpha, merit(dev)) for alpha, dev in tried if alpha and dev)).items())
