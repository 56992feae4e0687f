title: Trained on STAC and Molweni together (Liu and Chen, Table 2)
convention: one-parent
settings:
  encoder: FacebookAI/roberta-base
  auxiliary: []
  target.test: [$data/stac/test.json, $data/molweni/test.json]
variants:
  STAC alone:
    settings: &theirs {model.head: pointer, model.pooling: mean, model.joint_labels: false, model.several_parents: false}
  Joint:
    settings:
      <<: [*theirs, &both {
        target.train: [$data/stac/train.json, $data/molweni/train.json],
        target.dev: [$data/stac/dev.json, $data/molweni/dev.json]}]
  Joint, our parser: {settings: *both}
claims:
  - [Joint, STAC alone]
  - ["Joint, our parser", Joint]
paper:
  scores:
    stac: {STAC alone: [75.3, 56.9], Joint: [75.5, 57.2]}
    molweni: {STAC alone: [60.7, 31.5], Joint: [80.2, 56.9]}
