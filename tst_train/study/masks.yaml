title: Other masks (Fan et al., Table 4)
settings:
  tune.alphas: [0.7]
variants:
  Prune-ST: {stage: tst, settings: {train.masks: pruned}}
  Random-ST: {stage: tst, settings: {train.masks: random}}
  Reversed-ST: {stage: tst, settings: {train.masks: reversed}}
  No mask: {stage: tst, settings: {tune.alphas: [1]}}
  TST: {stage: tst}
claims:
  - [TST, Prune-ST]
  - [TST, Random-ST]
  - [TST, Reversed-ST]
  - [TST, No mask]
paper:
  scores:
    molweni:
      Prune-ST: [65.15, 33.32]
      Random-ST: [82.29, 57.85]
      Reversed-ST: [79.15, 53.87]
      TST: [85.26, 60.91]
    stac:
      Prune-ST: [61.04, 32.87]
      Random-ST: [72.23, 56.50]
      Reversed-ST: [70.82, 52.09]
      TST: [73.69, 57.63]
