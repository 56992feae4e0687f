"""`python -m benchmarks.selector DATA [PART]...`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.selector.damage import damage
from benchmarks.selector.parsers import damaged_pool, natural_pool
from benchmarks.selector.shared import Setup
from benchmarks.selector.text import text

Part = StrEnum("Part", ["damage", "damaged", "natural", "text"])


def main(
    data: Annotated[Path, typer.Argument(help="The folder of molweni/, stac/ and ubuntu-irc/.")],
    parts: Annotated[list[Part] | None, typer.Argument(help="[default: all]")] = None,
    out: Annotated[Path, typer.Option(help="Running again resumes.")] = Path("runs/selector"),
    seeds: int = 3,
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
    passes: Annotated[float, typer.Option(help="Over what is kept of the natural pool.")] = 0.05,
    dvrl_python: Annotated[Path | None, typer.Option(help="One that has opendataval.")] = None,
) -> None:
    """Print a table for each experiment."""
    setup = Setup(data, out, range(seeds), encoder)
    experiments = {
        Part.damage: lambda: damage(setup),
        Part.damaged: lambda: damaged_pool(setup),
        Part.natural: lambda: natural_pool(setup, passes),
        Part.text: lambda: text(setup, dvrl_python),
    }
    for part in parts or Part:
        experiments[part]()


if __name__ == "__main__":
    typer.run(main)
