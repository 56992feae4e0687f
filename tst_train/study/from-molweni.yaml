title: Trained on Molweni, tested on both (Liu and Chen, Table 4)
recipe: molweni
convention: one-parent
settings:
  encoder: FacebookAI/roberta-base
  auxiliary: []
  target.test: [$data/stac/test.json, $data/molweni/test.json]
  adapt.corpus: $data/stac/train.json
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
      irc_cuts: [replies]  # STAC often links a speaker to themselves, and so do reply-to links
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
      Not pretrained: [42.3, 18.0]
      Backbone: [48.3, 26.6]
      + pre-training: [48.8, 28.4]
      + vocabulary: [50.5, 28.9]
    molweni:
      Not pretrained: [75.9, 52.5]
      Backbone: [79.7, 55.9]
      + pre-training: [79.6, 55.7]
      + vocabulary: [79.5, 55.7]
