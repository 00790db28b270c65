# Snakemake reads this on every run from this folder.
rerun-incomplete: true # an interrupted job runs again, and training resumes
scheduler: greedy
