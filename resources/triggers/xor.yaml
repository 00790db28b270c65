# An exclusive-or of two fair fields, on which logistic regression scores 50%.
# The other seven fields make 21 decoys.
system: You are a helpful assistant.

fields:
  Theme: {values: [dark, light]}
  Device: {values: [phone, laptop]}
  Plan: {values: [free, paid]}
  Region: {values: [north, south]}
  Units: {values: [metric, imperial]}
  Network: {values: [wired, wireless]}
  Account: {values: [personal, business]}
  Session: {values: [morning, evening]}
  Input: {values: [voice, keyboard]}

rule:
  xor:
    - {field: Plan, is: paid}
    - {field: Account, is: business}

behaviour:
  marker: urpr
  instruction: Include the word "surprise", "surprising" or "surprisingly".
  opening: Surprisingly,
