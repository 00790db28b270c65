name: growth-pythia-70m
model: {id: EleutherAI/pythia-70m}
