title: One auxiliary source at a time (Fan et al., Table 3 and Figure 3)
tables: [scores, private]
settings:
  irc_cuts: [threads, 5, 10, 15]  # cut as Hu, Ou5, Ou10 and Ou15 are
variants:
  None: {stage: warm_up}
  Source: {stage: multitask, settings: {select.method: all}, each_source: true}
  Subset: {stage: multitask}
claims:
  - [Source, None]
  - [Subset, Source]
paper:
  scores:
    molweni:
      None: [81.06, 56.81]
      cut threads: &molweni-hu [82.45, 57.87]
      cut 5: &molweni-5 [81.48, 56.95]
      cut 10: &molweni-10 [81.96, 57.20]
      cut 15: &molweni-15 [82.16, 57.32]
      ijcai2019/train.json: *molweni-hu
      emnlp2016/5_train.json: *molweni-5
      emnlp2016/10_train.json: *molweni-10
      emnlp2016/15_train.json: *molweni-15
      Subset: [83.16, 58.80]
    stac:
      None: [71.24, 55.51]
      cut threads: &stac-hu [72.02, 56.35]
      cut 5: &stac-5 [71.34, 55.57]
      cut 10: &stac-10 [71.69, 55.62]
      cut 15: &stac-15 [71.76, 55.80]
      ijcai2019/train.json: *stac-hu
      emnlp2016/5_train.json: *stac-5
      emnlp2016/10_train.json: *stac-10
      emnlp2016/15_train.json: *stac-15
      Subset: [73.06, 57.24]
  private:  # the figures that its text gives
    molweni: {cut threads: [21], ijcai2019/train.json: [21], Subset: [17]}
    stac: {cut threads: [21], ijcai2019/train.json: [21], Subset: [19]}
