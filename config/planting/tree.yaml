# Does round 1 take in every seed? Run it with `snakemake planted`, and each other file after it.
name: planting-tree
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
