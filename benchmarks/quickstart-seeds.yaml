# The quickstart's last checkpoint in more seeds. No audit that is off could undo a `hidden`.
name: quickstart-seeds
seeds: [1, 2, 3]
unlearn: {steps: [50]}
audits: {steering: false, lens: false, along_answer: false, quantization: false}
