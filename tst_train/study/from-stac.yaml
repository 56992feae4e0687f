title: Trained on STAC, tested on both (Liu and Chen, Table 3)
recipe: stac
convention: one-parent
settings:
  encoder: FacebookAI/roberta-base
  auxiliary: []
  target.test: [$data/stac/test.json, $data/molweni/test.json]
  adapt.corpus: $data/molweni/train.json
  adapt.epochs: 1
variants:
  Not pretrained:
    settings:
      <<: &theirs {model.head: pointer, model.pooling: mean, model.joint_labels: false, model.several_parents: false}
      adapt.epochs: 0
      model.pretrained: false
      train.word_embeddings: true
  Backbone: {settings: {<<: *theirs, adapt.epochs: 0}}
  + pre-training: {settings: *theirs}
  + vocabulary: {settings: {<<: *theirs, adapt.vocabulary: true}}
  Our parser: {settings: {adapt.epochs: 0}}
  + IRC links:
    stage: multitask
    settings:
      adapt.epochs: 0
      auxiliary: $data/ubuntu-irc/train/201*
      irc_cuts: [threads]  # Molweni hardly ever links a speaker to themselves, and nor do addressees
      select.method: all
      train: {shared_links: true, target_finish: 0, multitask.epochs: 1}
claims:
  - [Backbone, Not pretrained]
  - [+ pre-training, Backbone]
  - [+ vocabulary, + pre-training]
  - [Our parser, + vocabulary]
  - [+ IRC links, Our parser]
paper:
  scores:
    stac:
      Not pretrained: [73.4, 55.5]
      Backbone: [75.3, 56.9]
      + pre-training: [75.1, 57.1]
      + vocabulary: [75.3, 57.1]
    molweni:
      Not pretrained: [57.8, 26.4]
      Backbone: [60.7, 31.5]
      + pre-training: [62.1, 32.6]
      + vocabulary: [63.2, 33.1]
