target:
  train: $data/stac/train.json
  dev: $data/stac/dev.json
  test: $data/stac/test.json
auxiliary: $data/ubuntu-irc
irc_cuts: [threads, replies]
