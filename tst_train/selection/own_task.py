"""`task=module:Class`: a user's own task."""

import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cluster.errors import UserError
from rl_select.repeats import TextColumn
from rl_select.task import Task

_METHODS = [name for name in vars(Task) if not name.startswith("_")]


def find_class(name: str) -> tuple[Any, list[Path]]:
    """The class, and the files of its code. The working directory is searched first."""
    module, _, attribute = name.partition(":")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    before = set(sys.modules)
    try:
        kind = getattr(import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise UserError(f"task={name}: {error}") from error
    if missing := [method for method in _METHODS if not hasattr(kind, method)]:
        raise UserError(f"task={name} lacks these methods: {', '.join(missing)}")
    loaded = {module, kind.__module__, *sys.modules.keys() - before}
    files = {key: getattr(sys.modules[key], "__file__", None) or "" for key in sorted(loaded)}
    return kind, [
        Path(file)
        for key, file in files.items()
        if Path(file).is_file() and (key == kind.__module__ or "-packages" not in file)
    ]


@dataclass
class WithText:
    """A task, with leaks and near-duplicates found in its examples' text."""

    task: Any
    text: TextColumn

    def eligible(self, examples: pa.Table) -> np.ndarray:
        """Those that the task allows, and that repeat no dev or test text."""
        return np.asarray(self.task.eligible(examples), bool) & ~self.leaks(examples)

    def leaks(self, examples: pa.Table) -> np.ndarray:
        """Texts that are dev's or test's."""
        return self.text.leaks(examples)

    def pieces(self, examples: pa.Table) -> pa.ListArray:
        """The task's own, if it has any."""
        return getattr(self.task, "pieces", self.text.pieces)(examples)

    def __getattr__(self, name: str) -> Any:
        if name == "task" or name.startswith("__"):  # pickle asks before there is a task
            raise AttributeError(name)
        return getattr(self.task, name)
