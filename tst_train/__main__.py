"""`python -m tst_train` is `rltst`."""

from tst_train.cli import main

main()
