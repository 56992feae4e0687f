title: Multitask training, selection and TST (Fan et al., Tables 2 and 5, Figure 4)
tables: [scores, structure, addressee, relations]
variants:
  Single-ST: {stage: warm_up}
  Multi-ST full: {stage: multitask, settings: {select.method: all}}
  Multi-ST subset: {stage: multitask}
  TST full: {stage: tst, settings: {select.method: all}}
  TST subset: {stage: tst}
claims:
  - [Multi-ST full, Single-ST]
  - [Multi-ST subset, Multi-ST full]
  - [TST full, Multi-ST full]
  - [TST subset, Multi-ST subset]
  - [TST subset, Single-ST]
paper:
  scores:
    molweni:
      Single-ST: [81.06, 56.81]
      Multi-ST full: [82.59, 58.21]
      Multi-ST subset: [83.16, 58.80]
      TST full: [83.75, 59.21]
      TST subset: [85.26, 60.91]
    stac:
      Single-ST: [71.24, 55.51]
      Multi-ST full: [72.31, 56.49]
      Multi-ST subset: [73.06, 57.24]
      TST full: [73.26, 57.47]
      TST subset: [73.69, 57.63]
  structure:
    molweni:
      Single-ST: [80.13, 54.49]
      Multi-ST full: [81.60, 53.90]
      Multi-ST subset: [82.00, 57.48]
      TST full: [83.33, 59.87]
      TST subset: [84.46, 63.47]
    stac:
      Single-ST: [63.01, 71.61]
      Multi-ST full: [64.38, 70.33]
      Multi-ST subset: [65.34, 72.12]
      TST full: [64.66, 73.17]
      TST subset: [65.48, 75.45]
