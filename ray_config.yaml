# The full run of Fan et al. (2023) on a GPU cluster: see docs/clusters.md.
# Replace my-bucket, here or on the command line (data=s3://... out=s3://...).

data: s3://my-bucket/rltst/data  # Molweni is downloaded into it; put Hu and Ou there yourself
out: s3://my-bucket/rltst/runs/molweni  # every node must see it

target:
  train: $data/molweni/train.json
  dev: $data/molweni/dev.json
  test: $data/molweni/test.json

auxiliary:  # 1.75M dialogues, under the names that MPC-BERT's README gives them
  - $data/ijcai2019/train.json  # Hu
  - $data/emnlp2016/5_train.json  # Ou5
  - $data/emnlp2016/10_train.json
  - $data/emnlp2016/15_train.json

encoder: google-bert/bert-base-uncased

select:
  keep: 0.2  # the paper's selector kept about a fifth
  # The paper's 3e-5 and 5 epochs are for its own policy, which takes a step for each mini-batch
  # of the pool. This one learns from a sample, in far fewer and larger steps.
  rounds: 200
  batches: 64

train:
  encoder_rate: 1.0e-5
  head_rate: 3.0e-4
  word_embeddings: true
  batch_tokens: 26000  # about 200 dialogues
  epochs: 3
  # One target batch in 40 lets three passes over Molweni see the subset three times as well.
  target_share: 0.025
  target_finish: 0
  warm_up: {epochs: 10}  # not in the paper: the selector needs a parser to look through
  multitask: {rate_scale: 1}
  tst: {rate_scale: 1}

tune:
  alphas: [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]  # the paper chose 0.8

cluster:
  gpus: 8  # wait for an autoscaler to bring these; trials then run eight at once
  train_workers: 1  # GPUs for each Train run; they share each batch
  gpu_share: 1  # 0.5 puts two reward workers, or two trials, on each GPU
