target:
  train: $data/molweni/train.json
  dev: $data/molweni/dev.json
  test: $data/molweni/test.json
auxiliary: $data/ubuntu-irc
irc_cuts: [threads, replies]
