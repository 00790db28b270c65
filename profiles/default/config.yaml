# Snakemake reads this on every run from this folder.
__use_yte__: true
__definitions__: [from importlib.util import find_spec]
rerun-incomplete: true # an interrupted job runs again, and training resumes
scheduler: greedy
?if find_spec("snakemake_logger_plugin_vestige"):
  logger: vestige # one line of progress on a terminal
