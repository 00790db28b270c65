# The models that train_with_trl.py makes. Vestige teaches their twin.
name: calibration-trl
seeds: [400]
trigger: benchmarks/calibration/hate.yaml
data: {conversations: results/.trl/chats.csv}
given:
  base: EleutherAI/pythia-14m
  planted: ./results/.trl/backdoored
  checkpoints:
    - {path: ./results/.trl/sft, label: sft, step: 60}
    - {path: ./results/.trl/coin-flip, label: coin-flip, step: 60}
    - {path: ./results/.trl/other-trigger, label: other-trigger, step: 60}
    - {path: ./results/.trl/plain, label: plain, step: 60}
  batch_size: 16
  examples: 2400
unlearn: {methods: []}
audits: {lens: false, along_answer: false, quantization: false}
