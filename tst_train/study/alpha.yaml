title: The α curve (Fan et al., Figure 6)
variants:
  α = 1 (no mask): {stage: tst, settings: {tune.alphas: [1]}}
  α = 0.9: {stage: tst, settings: {tune.alphas: [0.9]}}
  α = 0.8: {stage: tst, settings: {tune.alphas: [0.8]}}
  α = 0.7: {stage: tst, settings: {tune.alphas: [0.7]}}
  α = 0.5: {stage: tst, settings: {tune.alphas: [0.5]}}
  α = 0.3: {stage: tst, settings: {tune.alphas: [0.3]}}
  α = 0.1: {stage: tst, settings: {tune.alphas: [0.1]}}
paper:
  scores:
    molweni: {α = 0.8: [85.26, 60.91]}
    stac: {α = 0.7: [73.69, 57.63]}
