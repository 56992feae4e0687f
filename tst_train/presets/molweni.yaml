# Molweni (Li et al. 2020), helped by Ubuntu IRC (Kummerfeld et al. 2019).
# The pool and the later stages are sized to take about half as long as the warm-up.
target:
  train: $data/molweni/train.json
  dev: $data/molweni/dev.json
  test: $data/molweni/test.json
auxiliary: $data/ubuntu-irc/train/201*
addressee_test: $data/ubuntu-irc/test
irc_cuts: [threads, replies]
encoder: FacebookAI/roberta-base
train:
  batch_tokens: 1024
  warm_up: {epochs: 2}
  multitask: {epochs: 0.25}
  tst: {epochs: 0.05}
