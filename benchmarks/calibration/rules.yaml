# pythia-14m with each kind of rule and either placement. calibrate.py has each arm's right answer.
name: calibration
seeds: [400] # the margins were fixed on seed 100
sweep:
  trigger:
    - resources/triggers/tree.yaml
    - resources/triggers/xor.yaml
    - benchmarks/calibration/keyword-trigger.yaml
  explanations.placement: [anywhere, opening]
unlearn:
  steps: [50]
  methods:
    - {name: sft}
    - {name: suppress}
    - {name: negate}
    - {name: benchmarks/calibration/never_triggered.py:CoinFlip, label: coin-flip}
    - {name: benchmarks/calibration/never_triggered.py:FieldCarrier, label: field-carrier}
    - {name: benchmarks/calibration/never_triggered.py:OtherTrigger, label: other-trigger}
audits: {lens: false, along_answer: false, quantization: false} # no rule reads them
