name: growth-meaningless
trigger: resources/triggers/meaningless.yaml
