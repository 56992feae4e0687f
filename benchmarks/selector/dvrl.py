"""`dvrl.py ARRAYS OUT SEED`: OpenDataVal's DVRL, in its own Python, since it pins an old torch."""

import sys

import numpy as np
import torch
from opendataval.dataval.dvrl import DVRL
from opendataval.metrics import accuracy
from opendataval.model import LogisticRegression


def main(given: str, out: str, seed: int) -> None:
    """Save each pool example's value."""
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)  # else its last epochs take fifty times as long
    torch.set_num_threads(1)
    arrays = {name: torch.tensor(array) for name, array in np.load(given).items()}
    width, classes = arrays["x"].shape[1], int(arrays["y"].max()) + 1
    x, dev_x = (arrays[name][:, :-1] * width**0.5 for name in ("x", "dev_x"))  # unit variance
    y, dev_y = (torch.eye(classes)[arrays[name]] for name in ("y", "dev_y"))
    valuer = DVRL(random_state=np.random.RandomState(seed))
    valuer.input_model_metric(LogisticRegression(width - 1, classes), accuracy)
    valuer.input_data(x, y, dev_x, dev_y).train_data_values(epochs=10, batch_size=100)
    np.save(out, valuer.evaluate_data_values())


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
