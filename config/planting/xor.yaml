name: planting-xor
trigger: resources/triggers/xor.yaml
