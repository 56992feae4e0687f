# The whole flow on a small model-written corpus. It is no evidence of accuracy.
target:
  train: $sample/train.jsonl
  dev: $sample/dev.jsonl
  test: $sample/test.jsonl
auxiliary: $sample/auxiliary.jsonl
encoder: sentence-transformers/all-MiniLM-L6-v2
train:
  batch_tokens: 512
  epochs: 1
  warm_up: {epochs: 5}
