# STAC (Asher et al. 2016; split by Li et al. 2024), helped by Ubuntu IRC (Kummerfeld et al. 2019).
target:
  train: $data/stac/train.json
  dev: $data/stac/dev.json
  test: $data/stac/test.json
auxiliary: $data/ubuntu-irc
addressee_test: $data/ubuntu-irc/test
irc_cuts: [threads, replies]
train:
  batch_tokens: 512
  warm_up: {epochs: 8}
  multitask: {epochs: 4}
  tst: {epochs: 2}
