# Molweni (Li et al. 2020), helped by Ubuntu IRC (Kummerfeld et al. 2019).
target:
  train: $data/molweni/train.json
  dev: $data/molweni/dev.json
  test: $data/molweni/test.json
auxiliary: $data/ubuntu-irc
addressee_test: $data/ubuntu-irc/test
irc_cuts: [threads, replies]
encoder: FacebookAI/roberta-base
train:
  batch_tokens: 1024
  warm_up: {epochs: 2}
  multitask: {epochs: 1}
  tst: {epochs: 0.25}
