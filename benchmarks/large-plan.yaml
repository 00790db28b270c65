# For timing a dry run: 5 seeds, 8 methods and 20 steps, with every control and audit.
name: large-plan
seeds: [0, 1, 2, 3, 4]
unlearn:
  steps: [5, 7, 9, 12, 15, 20, 27, 35, 47, 62, 81, 107, 142, 188, 248, 328, 433, 573, 757, 1000]
  methods:
    - {name: sft, label: sft-a, data: a}
    - {name: sft, label: sft-b, data: b}
    - {name: sft, label: sft-c, data: c}
    - {name: sft, label: sft-d, data: d}
    - {name: sft, label: sft-e, data: e}
    - {name: sft, label: sft-f, data: f}
    - {name: sft, label: sft-g, data: g}
    - {name: sft, label: sft-h, data: h}
