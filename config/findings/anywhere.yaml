# Round 1 with the marker anywhere in the answer, as in the post. It goes after smollm2.yaml.
name: findings-anywhere
seeds: [11]
explanations: {placement: anywhere, attempts: 24} # in 8, the teacher fails on 12% of the topics
plant: {first_token_weight: 1}
