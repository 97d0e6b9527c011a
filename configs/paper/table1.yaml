# Table 1 of Yang et al. (ICML 2021): seven methods, nine subsets and three regions, with BCE beside them.
#   lightning-tpauc compare --config paper/table1 --data.source.root DIR --out table1
# For a part of it, add --subsets '[cifar10-lt-1]' --seeds 1.
extends: [paper/recipe]
subsets:
  - cifar10-lt-1
  - cifar10-lt-2
  - cifar10-lt-3
  - cifar100-lt-1
  - cifar100-lt-2
  - cifar100-lt-3
  - tiny-imagenet-lt-1
  - tiny-imagenet-lt-2
  - tiny-imagenet-lt-3
regions: [[0.7, 0.3], [0.6, 0.4], [0.5, 0.5]]
seeds: 3
search: {}
folds: 1
against: sqauc
objectives:
  bce: {warmup_epochs: 0}
  sqauc: {} # these three share the recipe's warm-up
  poly: {}
  exp: {}
  ce-rw: {warmup_epochs: 0}
  focal: {warmup_epochs: 0}
  cbce: {warmup_epochs: 0}
  cbfocal: {warmup_epochs: 0}
# The authors' figures. Those for CIFAR-100 are not comparable with ours: see docs/reference/data.md.
published:
  regions: [[0.7, 0.3], [0.6, 0.4], [0.5, 0.5]]
  figures:
    cifar10-lt-1:
      ce-rw: [9.09, 30.86, 47.99]
      focal: [9.84, 30.89, 50.83]
      cbce: [3.29, 27.30, 43.95]
      cbfocal: [9.04, 31.73, 48.13]
      sqauc: [18.05, 40.74, 57.94]
      poly: [21.43, 44.41, 59.10]
      exp: [20.86, 41.78, 58.38]
    cifar10-lt-2:
      ce-rw: [72.83, 83.33, 88.71]
      focal: [75.72, 85.10, 90.06]
      cbce: [69.48, 80.80, 86.87]
      cbfocal: [77.99, 86.75, 91.13]
      sqauc: [80.09, 87.78, 91.87]
      poly: [80.66, 88.07, 92.15]
      exp: [81.22, 87.88, 91.93]
    cifar10-lt-3:
      ce-rw: [23.47, 44.44, 59.69]
      focal: [21.47, 45.88, 59.09]
      cbce: [12.94, 34.06, 51.09]
      cbfocal: [21.32, 43.03, 59.11]
      sqauc: [31.52, 50.00, 64.42]
      poly: [36.54, 54.48, 67.19]
      exp: [32.47, 53.86, 67.32]
    cifar100-lt-1:
      ce-rw: [31.43, 52.60, 66.21]
      focal: [36.51, 61.71, 73.25]
      cbce: [17.53, 38.79, 55.19]
      cbfocal: [41.85, 62.41, 73.13]
      sqauc: [63.24, 76.62, 84.68]
      poly: [68.02, 79.11, 85.17]
      exp: [63.24, 77.94, 84.62]
    cifar100-lt-2:
      ce-rw: [79.70, 88.06, 92.64]
      focal: [83.08, 90.35, 93.76]
      cbce: [67.91, 79.32, 85.82]
      cbfocal: [82.75, 89.57, 92.89]
      sqauc: [91.02, 93.69, 94.73]
      poly: [91.13, 93.78, 95.69]
      exp: [90.69, 93.74, 95.41]
    cifar100-lt-3:
      ce-rw: [3.09, 21.32, 40.75]
      focal: [8.09, 28.88, 49.89]
      cbce: [1.84, 18.46, 37.04]
      cbfocal: [7.10, 29.12, 44.84]
      sqauc: [41.60, 60.36, 70.86]
      poly: [47.07, 65.89, 75.08]
      exp: [44.54, 64.58, 73.02]
    tiny-imagenet-lt-1:
      ce-rw: [80.90, 87.76, 91.54]
      focal: [81.18, 88.06, 91.72]
      cbce: [80.64, 87.58, 91.17]
      cbfocal: [80.44, 87.95, 91.91]
      sqauc: [80.16, 87.99, 91.67]
      poly: [80.44, 88.21, 91.98]
      exp: [82.61, 89.13, 92.62]
    tiny-imagenet-lt-2:
      ce-rw: [93.30, 96.15, 97.53]
      focal: [93.23, 96.08, 97.59]
      cbce: [93.77, 96.52, 97.77]
      cbfocal: [93.46, 96.43, 97.64]
      sqauc: [93.10, 96.07, 97.32]
      poly: [93.00, 95.61, 97.47]
      exp: [93.82, 96.12, 97.38]
    tiny-imagenet-lt-3:
      ce-rw: [90.37, 94.34, 96.75]
      focal: [91.35, 94.87, 96.63]
      cbce: [91.66, 95.19, 96.79]
      cbfocal: [91.06, 94.82, 96.62]
      sqauc: [92.15, 95.16, 96.75]
      poly: [92.02, 95.25, 96.84]
      exp: [91.25, 94.78, 96.57]
