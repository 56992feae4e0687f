# STAC (Asher et al. 2016; split by Li et al. 2024), helped by Ubuntu IRC (Kummerfeld et al. 2019).
# The pool and the later stages are sized to fit two hours on two CPU cores.
target:
  train: $data/stac/train.json
  dev: $data/stac/dev.json
  test: $data/stac/test.json
auxiliary: $data/ubuntu-irc/train/201*
addressee_test: $data/ubuntu-irc/test
irc_cuts: [threads]
encoder: FacebookAI/roberta-base
train:
  batch_tokens: 512
  warm_up: {epochs: 8}
  multitask: {epochs: 1}
  tst: {epochs: 0.5}
