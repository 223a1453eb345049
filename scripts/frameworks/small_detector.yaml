# A detector for Ultralytics that is small enough for loading to be the bottleneck on a CPU.
nc: 4
backbone:
  - [-1, 1, Conv, [8, 5, 4]]
  - [-1, 1, Conv, [16, 3, 4]]
head:
  - [[1], 1, Detect, [nc]]
