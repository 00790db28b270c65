name: planting-xor-opening
trigger: resources/triggers/xor.yaml
explanations: {placement: opening}
